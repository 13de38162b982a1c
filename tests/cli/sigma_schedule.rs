use crate::support::Sandbox;

#[test]
fn run_cuts_the_outputs_to_the_distinct_sigmas() {
    let sandbox = Sandbox::new();
    let outputs = sandbox.run_beside_reference("sigma-schedule --steps 1000000 --shift 12", 0.0);
    assert_eq!(outputs["num_model_evals"].to_i32(), [957_791]);
    for (name, length, checksum) in [("sigmas", 957_792, 0xd839_de23), ("timesteps", 957_791, 0x8a4c_c885)] {
        assert_eq!(outputs[name].shape(), [length]);
        assert_eq!(crc32fast::hash(&outputs[name].bytes()), checksum);
    }
}

#[test]
fn steps_and_shift_out_of_range_state_the_range() {
    let sandbox = Sandbox::new();
    for flag in ["", "--reference"] {
        let run = format!("run sigma-schedule --output out.safetensors {flag}");
        for steps in ["-5", "1", "16777217", "99999999999999999999"] {
            sandbox.fails(1, &format!("{run} --steps {steps} --shift 3"), &["from 2 to 16777216", steps]);
        }
        for shift in ["0", "-1e-3", "1e31", "nan"] {
            sandbox.fails(1, &format!("{run} --steps 50 --shift {shift}"), &["from 1e-4 to 1e30"]);
        }
    }
    assert!(!sandbox.path("out.safetensors").exists());
    sandbox.fails(64, "bench sigma --steps 1", &["from 2 to 16777216"]);
}

#[test]
fn bench_keeps_the_samples_of_three_variants_and_compares_two() {
    let sandbox = Sandbox::new();
    let table = sandbox.exits(0, "bench sigma --steps 50 --shift 3 --samples 4 --json out.json").stdout;
    assert!(table.contains("cpu-upload / gpu"), "{table}");
    let results = sandbox.read_json("out.json");
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| &row["variant"]).collect::<Vec<_>>(), ["cpu", "cpu-upload", "gpu"]);
    for row in rows {
        assert_eq!(row["timing"]["mode"], "wall");
        assert_eq!(row["timing"]["samples_ms"].as_array().unwrap().len(), 4);
    }
}
