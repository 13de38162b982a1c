//! NumPy and safetensors wrote the fixtures: see `tests/data/files/generate.py`.

use std::fmt::Debug;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use wgsparse_gpu::{DType, Error, HostTensor, Result, WeightFormat};

use super::*;
use crate::container::Container;

const ALL_TYPES: [&str; 3] = ["types.safetensors", "types.npz", "compressed.npz"];

fn fixture(name: &str) -> String {
    format!("{}/../../tests/data/files/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn model_fixture(name: &str) -> String {
    fixture(&format!("../checkpoints/{name}"))
}

fn open(arguments: &[String]) -> Inputs {
    Inputs::open(arguments, None).unwrap()
}

fn ramp(start: i32) -> Vec<i32> {
    (start..start + 24).collect()
}

#[track_caller]
fn assert_ramp(tensor: HostTensor, dtype: DType) {
    assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &[2, 3, 4][..]));
    assert_eq!(tensor.to_i32(), ramp(-5));
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "no `{part}` in: {message}");
    }
}

/// Reads `key`, or the only tensor, from a file of these bytes.
fn read_float(bytes: &[u8], key: &str) -> Result<HostTensor> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Inputs::open(&[format!("{key}={}", file.path().display())], None)?.float(key)
}

fn npy_with_shape(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes()].concat()
}

#[test]
fn every_type_is_read_from_every_format() {
    for file in ALL_TYPES {
        let inputs = open(&[fixture(file)]);
        assert_ramp(inputs.float("float16").unwrap(), DType::F16);
        assert_ramp(inputs.float("float32").unwrap(), DType::F32);
        assert_ramp(inputs.float("float64").unwrap(), DType::F32);
        for bits in [8, 16, 32, 64] {
            assert_ramp(inputs.index(&format!("int{bits}")).unwrap(), DType::I32);
            let unsigned = inputs.index(&format!("uint{bits}")).unwrap();
            assert_eq!(unsigned.to_i32(), ramp(195));
        }
        let marks = |test: fn(i32) -> bool| ramp(-5).into_iter().map(move |v| i32::from(test(v)));
        let mask = |name| inputs.mask(name).unwrap().to_i32().into_iter();
        assert!(mask("bool").eq(marks(|value| value % 3 == 0)));
        assert!(mask("int64").eq(marks(|value| value != 0)));
        assert_eq!(inputs.float("empty").unwrap().shape(), [3, 0]);
        assert_eq!(inputs.float("scalar").unwrap().to_f32(), [2.5]);
        assert!(inputs.optional_float("absent").unwrap().is_none());
    }
}

#[test]
fn fortran_order_and_big_endian_are_undone() {
    for file in ["types.npz", "compressed.npz"] {
        let inputs = open(&[fixture(file), format!("x={}", fixture("ramp.npy"))]);
        assert_ramp(inputs.float("fortran").unwrap(), DType::F32);
        assert_ramp(inputs.float("big_endian").unwrap(), DType::F16);
        assert_ramp(inputs.index("big_fortran_index").unwrap(), DType::I32);
        assert_ramp(inputs.float("x").unwrap(), DType::F32);
        assert_fails(inputs.float("record"), &["`record`", "not supported"]);
        assert_fails(inputs.float("object"), &["`object`", "not supported"]);
    }
}

#[test]
fn untyped_pairs_of_bytes_are_bf16_only_on_request() {
    let read = |dtype| Inputs::open(&[format!("x={}", fixture("bfloat16.npy"))], dtype).unwrap().float("x");
    assert_ramp(read(Some(DType::Bf16)).unwrap(), DType::Bf16);
    assert_fails(read(None), &["`x`", "--dtype bf16"]);
    assert_fails(read(Some(DType::F16)), &["`x`", "--dtype bf16"]);
}

#[test]
fn sizes_may_be_spelled_as_python_2_did() {
    let data = [1f32, 2.0].map(f32::to_le_bytes).concat();
    for (spelling, shape) in [("(2L,)", &[2][..]), ("(1L, 2L)", &[1, 2])] {
        let tensor = read_float(&[npy_with_shape(spelling), data.clone()].concat(), "a").unwrap();
        assert_eq!((tensor.shape(), tensor.to_f32()), (shape, vec![1.0, 2.0]));
    }
}

#[test]
fn the_float_type_is_known_before_reading() {
    for file in ALL_TYPES {
        let inputs = open(&[fixture(file)]);
        let float_type = |names: &[&'static str]| inputs.float_type(names.iter().copied());
        assert_eq!(float_type(&["int8", "absent", "float16"]).unwrap(), Some(DType::F16));
        assert_eq!(float_type(&["float64", "float32"]).unwrap(), Some(DType::F32));
        assert_fails(float_type(&["float16", "float64"]), &["`float16` is f16", "is float64", "--dtype"]);
        assert!(
            inputs.are_finite(&["float16", "float64", "int8", "absent"]) && !inputs.are_finite(&["large"])
        );
    }
}

#[test]
#[cfg(unix)]
fn no_spelling_makes_an_input_or_an_output_another_output() {
    use std::os::unix::fs::symlink;
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    fs::write(path("input"), "kept").unwrap();
    fs::hard_link(path("input"), path("hard")).unwrap();
    for (target, link) in [("input", "soft"), ("new", "dangling"), (".", "here")] {
        symlink(target, path(link)).unwrap();
    }
    let check = |outputs: [&str; 2]| check_outputs(outputs.map(path), [path("input")]);
    for spelling in ["input", "./input", "hard", "soft", "here/input"] {
        assert_fails(check(["new", spelling]), &[spelling, "an input"]);
    }
    for spelling in ["new", "./new", "dangling", "here/new"] {
        assert_fails(check(["new", spelling]), &[spelling, "another output"]);
    }
    check(["new", "newer"]).unwrap();
    check(["/dev/null", "/dev/null"]).unwrap();
}

#[test]
fn concurrent_updates_lose_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("count");
    let append = || write_bytes(&path, &[fs::read(&path).unwrap_or_default(), vec![0]].concat());
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..5).for_each(|_| update_exclusively(&path, append).unwrap()));
        }
    });
    assert_eq!(fs::read(&path).unwrap().len(), 40);
}

#[test]
fn conversion_spares_indices_and_f32_tensors() {
    let inputs = Inputs::open(&[fixture("types.npz")], Some(DType::Bf16)).unwrap();
    assert_ramp(inputs.float("float16").unwrap(), DType::Bf16);
    assert_ramp(inputs.float("float64").unwrap(), DType::Bf16);
    assert_ramp(inputs.optional_f32("float16").unwrap().unwrap(), DType::F32);
    assert_ramp(inputs.index("int8").unwrap(), DType::I32);

    let file = Container::open(Path::new(&fixture("types.npz")), |_| "").unwrap();
    let overflows = |dtype| file.read("large").unwrap().overflows_in(Some(dtype));
    assert_eq!(DType::FLOATS.map(overflows), [0, 2, 0]);
}

#[test]
fn errors_name_the_tensor_and_the_cause() {
    for file in ALL_TYPES {
        let inputs = open(&[fixture(file)]);
        assert_fails(inputs.index("wide"), &["`wide`", "[1, 0]", "2147483648"]);
        assert_fails(inputs.index("float32"), &["an integer type, got f32"]);
        assert_fails(inputs.float("uint8"), &["a float type, got u8"]);
        assert_fails(inputs.mask("float16"), &["bool or an integer type"]);
        assert_fails(inputs.float("complex"), &[file, "not supported"]);
        assert_fails(inputs.float("a"), &["`a`", "missing", "float16, float32"]);
    }
}

#[test]
fn named_arguments_choose_and_override() {
    let (types, single) = (fixture("types.npz"), fixture("single.safetensors"));
    let inputs = open(&[
        format!("float32={types}:float16"),
        types.clone(),
        format!("int8={types}"),
        format!("only={single}"),
        format!("keyed={single}:model.w:0"),
    ]);
    assert_ramp(inputs.float("float32").unwrap(), DType::F16);
    assert_ramp(inputs.index("int8").unwrap(), DType::I32);
    assert_ramp(inputs.float("only").unwrap(), DType::F32);
    assert_ramp(inputs.float("keyed").unwrap(), DType::F32);
    let known = ["float32", "int8", "only", "keyed"];
    inputs.check_names(&known).unwrap();
    let unknown = inputs.check_names(&known[..3]);
    assert_fails(unknown, &["`keyed`", "float32, int8, only"]);

    let twice = open(&[types.clone(), fixture("types.safetensors")]);
    assert_ramp(twice.float("fortran").unwrap(), DType::F32);
    assert_fails(twice.float("float32"), &["twice", "types.safetensors"]);
    let twice = open(&[format!("a={single}"), format!("a={types}:float32")]);
    assert_fails(twice.float("a"), &["twice"]);

    let attempt = |argument: String| Inputs::open(&[argument], None).map(drop);
    assert_fails(attempt(format!("a={types}")), &["no tensor `a`", "int16"]);
    assert_fails(attempt(format!("a={single}:w")), &["`w`", "model.w:0"]);
    assert_fails(attempt(fixture("ramp.npy")), &["NAME="]);
    assert_fails(attempt("a=absent.npy".into()), &["absent.npy: cannot read"]);
    assert_fails(attempt("a=".into()), &["no file"]);
}

#[test]
#[cfg(unix)]
fn paths_may_hold_separators_and_any_extension() {
    let directory = tempfile::tempdir().unwrap();
    let path = format!("{}/lr=0.1:12:30.npy", directory.path().display());
    fs::copy(fixture("types.safetensors"), &path).unwrap();
    let inputs = open(&[path.clone(), format!("a={path}:float16")]);
    assert_ramp(inputs.float("float32").unwrap(), DType::F32);
    assert_ramp(inputs.float("a").unwrap(), DType::F16);
}

#[test]
fn claims_beyond_the_file_are_refused() {
    let overclaims = open(&[fixture("overclaims.npz")]).float("a");
    assert_fails(overclaims, &["overclaims.npz", "claims 4000000000 bytes"]);
    let read_shape = |shape: &str| read_float(&npy_with_shape(shape), "a");
    assert_fails(read_shape("(1000000, 1000000)"), &["cut short"]);
    assert_fails(read_shape("(4294967296, 4294967296)"), &["2^64"]);
    assert_fails(read_shape("(0, 4294967296, 1073741824)"), &["too large"]);
    assert_fails(read_shape("(2000000000, 0)"), &["too large", "empty"]);
    assert_fails(read_shape("(0, 2000000000)"), &["too large", "empty"]);
    assert_fails(read_shape("(-1,)"), &["negative"]);
    assert_fails(read_shape(&"(".repeat(5000)), &["not supported"]);
    let long_npy = read_float(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}", "a");
    assert_fails(long_npy, &["claims 4294967295 bytes"]);
    let long_safetensors = read_float(b"\xff\xff\xff\xff\xff\xff\xff\xff{}", "a");
    assert_fails(long_safetensors, &["cut short"]);
    assert_fails(read_float(b"a,b\n1,2\n3,4\n", "a"), &["not a safetensors"]);
}

#[test]
fn no_cut_file_is_read_and_no_damaged_archive_gives_other_values() {
    for file in ["single.safetensors", "ramp.npy", "types.npz", "compressed.npz"] {
        let bytes = fs::read(fixture(file)).unwrap();
        let step = if file.ends_with("npz") { 7 } else { 1 };
        for at in (1..bytes.len()).step_by(step) {
            assert_fails(read_float(&bytes[..at], "float32"), &["cut short"]);
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x55;
            // The other formats have no checksum; they must only not panic.
            if let (Ok(tensor), true) = (read_float(&damaged, "float32"), file.ends_with("npz")) {
                assert_ramp(tensor, DType::F32);
            }
        }
    }
}

#[test]
fn written_tensors_read_back() {
    let directory = tempfile::tempdir().unwrap();
    for (file, dtype) in [("out", DType::Bf16), ("out.NPZ", DType::F16)] {
        let path = directory.path().join(file);
        let y = HostTensor::from_f32(dtype, &[1, 3], &[1.0, -2.5, 0.0]).unwrap();
        let tensors = [
            ("y", y.clone()),
            ("load", HostTensor::from_i32(&[2], &[7, -1]).unwrap()),
            ("none", HostTensor::from_f32(dtype, &[0, 2], &[]).unwrap()),
        ];
        check_format(&path, dtype).unwrap();
        write_tensors(&path, &tensors).unwrap();
        let is_zip = fs::read(&path).unwrap().starts_with(b"PK");
        assert_eq!(is_zip, dtype == DType::F16);
        let inputs = open(&[path.display().to_string()]);
        assert_eq!(inputs.float("y").unwrap().bytes(), y.bytes());
        assert_eq!(inputs.index("load").unwrap().to_i32(), [7, -1]);
        assert_eq!(inputs.float("none").unwrap().shape(), [0, 2]);
    }
    let check = |file, dtype| {
        let path = directory.path().join(file);
        check_format(&path, dtype).and_then(|()| check_outputs([&path], None::<&Path>))
    };
    assert_fails(check("y.npz", DType::Bf16), &["bf16", ".safetensors"]);
    assert_fails(check("y.npy", DType::F32), &[".npz"]);
    assert_fails(check("absent/y", DType::F32), &["does not exist"]);
    assert_fails(check(".", DType::F32), &["directory"]);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
fn a_failed_write_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("kept");
    write_bytes(&path, b"old").unwrap();
    let failed = write_atomically(&path, |file| {
        file.write_all(b"half")?;
        Err(io::Error::other("disk full"))
    });
    assert_fails(failed, &["kept", "disk full"]);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn links_permissions_and_open_descriptors_survive_a_write() {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};
    let directory = tempfile::tempdir().unwrap();
    let [plain, target, link] = ["plain", "target", "link"].map(|n| directory.path().join(n));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let open_file = fs::File::create(&plain).unwrap();
    symlink("target", &link).unwrap();
    write_bytes(&link, b"first").unwrap();
    assert_eq!(mode(&target), mode(&plain));
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    write_bytes(&link, b"second").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&target).unwrap(), b"second");
    assert_eq!(mode(&target), 0o640);

    let descriptor = format!("/dev/fd/{}", open_file.as_raw_fd());
    write_bytes(Path::new(&descriptor), b"in place").unwrap();
    assert_eq!(open_file.metadata().unwrap().len(), 8);
    assert!(is_stream(Path::new("/dev/null")) && is_stream(Path::new("/dev/stdout")));
    assert!(!is_stream(&link));
}

#[test]
fn quantized_tensors_are_weights_and_nothing_else() {
    let arguments =
        [format!("b={}:q5_k", model_fixture("blocks.gguf")), model_fixture("blocks.expected.safetensors")];
    let inputs = Inputs::open(&arguments, None).unwrap();
    let (weights, expected) = (inputs.optional_weights("b").unwrap().unwrap(), inputs.float("q5_k").unwrap());
    assert_eq!((weights.format(), weights.shape()), (WeightFormat::Q5K, expected.shape()));
    assert_eq!(weights.decode(DType::F32).unwrap().to_f32(), expected.to_f32());
    assert_eq!(weights.values(4..5).unwrap(), weights.values(0..6).unwrap()[4 * 512..5 * 512]);
    assert!(inputs.float("b").unwrap_err().to_string().contains("quantized as q5_k"));
    assert_eq!(inputs.float_type(["b"].into_iter()).unwrap(), None);
    assert!(inputs.are_finite(&["b"]));
    assert_eq!(["b", "q5_k", "c"].map(|name| inputs.has(name)), [true, true, false]);
    assert_eq!(["b", "q5_k"].map(|name| inputs.is_named(name)), [true, false]);
    assert!(inputs.optional_weights("c").unwrap().is_none());
}

#[test]
fn plain_tensors_are_as_from_any_file() {
    let (arguments, name) = ([model_fixture("qwen2moe.gguf")], "blk.1.ffn_up_exps.weight");
    let inputs = Inputs::open(&arguments, None).unwrap();
    let stored = inputs.float(name).unwrap();
    assert_eq!((stored.dtype(), stored.shape()), (DType::F16, &[8, 16, 48][..]));
    assert_eq!(inputs.float_type([name].into_iter()).unwrap(), Some(DType::F16));
    let wide = Inputs::open(&arguments, Some(DType::F32)).unwrap().optional_weights(name).unwrap().unwrap();
    assert_eq!((wide.format(), wide.dtype()), (WeightFormat::Plain, DType::F32));
    assert_eq!(wide.values(0..wide.rows()).unwrap(), stored.to_f64());
}

/// A file of each format, with one of its tensors.
fn one_of_each() -> [(String, &'static str); 6] {
    [
        (fixture("types.safetensors"), ":float32"),
        (fixture("types.npz"), ":float32"),
        (fixture("compressed.npz"), ":float32"),
        (fixture("ramp.npy"), ""),
        (model_fixture("qwen2moe.gguf"), ":blk.1.ffn_up_exps.weight"),
        (model_fixture("blocks.gguf"), ":q5_k"),
    ]
}

fn values_of_x(inputs: &Inputs) -> Result<Vec<f32>> {
    Ok(inputs.optional_weights("x")?.unwrap().decode(DType::F32)?.to_f32())
}

#[test]
fn a_file_that_is_cut_after_it_was_opened_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shrinking");
    let open_and_cut = |file: &str, argument: String| {
        fs::write(&path, fs::read(file).unwrap()).unwrap();
        let inputs = open(&[argument]);
        fs::File::options().write(true).open(&path).unwrap().set_len(20).unwrap();
        inputs
    };
    for (file, key) in one_of_each() {
        let error = values_of_x(&open_and_cut(&file, format!("x={}{key}", path.display()))).unwrap_err();
        assert!(matches!(&error, Error::File { path: named, .. } if *named == path), "{error:?}");
        assert!(error.to_string().contains("cut short"), "{file}: {error}");
    }
    let inputs = open_and_cut(&fixture("../matrices/real.mtx"), format!("matrix={}", path.display()));
    assert_fails(inputs.matrix().map(drop), &["shrinking", "cut short"]);
}

#[test]
#[cfg(unix)]
fn a_pipe_gives_what_its_file_does() {
    use std::os::fd::AsRawFd;
    for (file, key) in one_of_each() {
        let ((reader, mut writer), bytes) = (io::pipe().unwrap(), fs::read(&file).unwrap());
        std::thread::spawn(move || writer.write_all(&bytes));
        let piped = open(&[format!("x=/dev/fd/{}{key}", reader.as_raw_fd())]);
        assert_eq!(values_of_x(&piped).unwrap(), values_of_x(&open(&[format!("x={file}{key}")])).unwrap());
    }
    assert_fails(Inputs::open(&["/dev/zero".into()], None).map(drop), &["not a safetensors"]);
}

/// The files are sparse, and larger than any memory.
#[test]
#[cfg(unix)]
fn only_the_tensors_that_are_taken_are_read() {
    const HUGE: u64 = 1 << 40;
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, start: &[&[u8]]| {
        let (path, start) = (directory.path().join(name), start.concat());
        let mut file = fs::File::create(&path).unwrap();
        file.write_all(&start).and_then(|()| file.set_len(start.len() as u64 + HUGE)).unwrap();
        path.display().to_string()
    };
    let header = serde_json::json!({
        "small": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "huge": {"dtype": "F32", "shape": [HUGE / 4], "data_offsets": [4, 4 + HUGE]},
    });
    let (header, value) = (header.to_string(), 2.5f32.to_le_bytes());
    let inputs = open(&[
        write("safetensors", &[&(header.len() as u64).to_le_bytes(), header.as_bytes(), &value]),
        format!("array={}", write("npy", &[&npy_with_shape(&format!("({},)", HUGE / 4))])),
    ]);
    assert_eq!(inputs.float("small").unwrap().to_f32(), [2.5]);
    assert_eq!(inputs.float_type(["huge", "array"].into_iter()).unwrap(), Some(DType::F32));
    assert_fails(inputs.float("huge"), &["`huge`", "cannot allocate"]);
}
