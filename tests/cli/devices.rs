use crate::support::Sandbox;

#[test]
fn the_first_adapter_is_the_one_that_index_zero_opens() {
    let sandbox = Sandbox::new();
    let listing = sandbox.exits(0, "devices").stdout;
    let first = listing.split("\n\n").next().unwrap();
    let fact = |name: &str| first.lines().find_map(|line| line.trim().strip_prefix(name)).expect(name).trim();
    let opened = sandbox.exits(0, "check sigma --steps 2 --shift 3 --adapter 0").stderr;
    let (name, driver, backend, tier) = (fact("0:"), fact("driver"), fact("back end"), fact("tier"));
    assert!(
        opened.contains(&format!("{name} ({driver}, {backend}), up to the {tier} tier")),
        "{listing}{opened}"
    );
    assert_eq!(fact("products").contains("f16 on"), tier == "matrix");
    assert_eq!(
        first.contains("loops end silently"),
        driver.contains("Mesa 22.3") && fact("kind") == "software"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn without_drivers_it_succeeds_and_says_why() {
    let listing = Sandbox::new().without_drivers().exits(0, "devices").stdout;
    for part in ["No adapter was found", "VK_DRIVER_FILES names /nonexistent.json", "unset VK_DRIVER_FILES"] {
        assert!(listing.contains(part), "{listing}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn manifests_are_looked_for_where_the_xdg_variables_say() {
    let sandbox = Sandbox::new();
    let bases = ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME", "XDG_DATA_DIRS"];
    let manifest = |base: &str| sandbox.path(&format!("{base}/vulkan/icd.d/damaged.json"));
    let mut command = sandbox.command("devices");
    for base in bases {
        std::fs::create_dir_all(manifest(base).parent().unwrap()).unwrap();
        std::fs::write(manifest(base), "{").unwrap();
        command.env(base, sandbox.path(base));
    }
    // With every driver off, a machine that has a GPU is diagnosed too.
    command
        .env("VK_LOADER_DRIVERS_DISABLE", "*")
        .env_remove("VK_DRIVER_FILES")
        .env_remove("VK_ICD_FILENAMES");
    let listing = String::from_utf8(command.output().unwrap().stdout).unwrap();
    for base in bases {
        assert!(listing.contains(&format!("{} is damaged", manifest(base).display())), "{listing}");
    }
}
