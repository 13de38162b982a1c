//! The devices that the tests run on.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};
use wgsparse::{Context, ContextOptions, Plan, Tier};
use wgsparse_gpu::{list_adapters, lock, open_default_device};

use super::emulation::with_emulated_matrices;

type Opened = Mutex<BTreeMap<String, Context>>;

/// The best adapter.
pub fn adapter() -> wgpu::Adapter {
    list_adapters(wgpu::Backends::all()).into_iter().next().expect("the tests need a GPU driver")
}

/// A software device compiles one kernel at a time, so there each module of tests has its own. The tests of a module
/// share most of their kernels. A GPU has one device for all.
fn of_this_module(opened: &Opened, open: fn() -> Context) -> Context {
    static IS_SOFTWARE: LazyLock<bool> =
        LazyLock::new(|| adapter().get_info().device_type == wgpu::DeviceType::Cpu);
    let thread = std::thread::current();
    let path = thread.name().and_then(|test| test.rsplit_once("::")).filter(|_| *IS_SOFTWARE);
    let module = path.map_or("", |(module, _)| module);
    // As strict as a browser.
    let strictly = || open().with_capabilities(|capabilities| capabilities.forbids_aliased_writes = true);
    lock(opened).entry(module.into()).or_insert_with(strictly).clone()
}

/// The best tier of the best adapter.
pub fn context() -> Context {
    static OPENED: Opened = Mutex::new(BTreeMap::new());
    of_this_module(&OPENED, || Context::new(&ContextOptions::with_software_fallback()).unwrap())
}

/// A borrowed device with no optional feature and WebGPU's default limits.
pub fn default_limits_context() -> Context {
    static OPENED: Opened = Mutex::new(BTreeMap::new());
    of_this_module(&OPENED, new_borrowed_context)
}

/// The same, on a device that no other test has.
pub fn new_borrowed_context() -> Context {
    let adapter = adapter();
    let (device, queue) = open_default_device(&adapter).unwrap();
    Context::from_device(&adapter, &device, &queue)
}

/// The best tier and the portable one.
pub fn contexts() -> [Context; 2] {
    [context(), default_limits_context()]
}

/// For a test that is marked as needing a tier. It fails on a device that lacks it.
pub fn context_with(tier: Tier) -> Context {
    let context = context();
    assert!(context.tier() >= tier, "this test needs the {tier} tier, which {context:?} lacks");
    context
}

/// The device of [`context`], with caches and a memory count that no other test touches.
pub fn private_context() -> Context {
    Context::from_device(&adapter(), context().device(), context().queue())
}

/// A context that plans as for a large GPU whose fragments have the quad layout, and runs those plans:
/// on its own matrix units if they are such, and else on an emulation.
pub fn quad_layout_context() -> Context {
    let context = as_a_gpu(&context());
    if context.capabilities().has_quad_layout { context } else { with_emulated_matrices(&context) }
}

/// The same device, taking the first candidate that has these words in each of the plan's decisions that has one.
pub fn preferring(context: &Context, plan: &Plan, words: &str) -> Context {
    let choices = plan.decisions.iter().filter_map(|decision| {
        decision
            .candidates
            .iter()
            .find(|candidate| candidate.contains(words))
            .map(|choice| (&decision.class, choice))
    });
    let choices: Vec<_> = choices.collect();
    assert!(!choices.is_empty(), "no candidate has {words:?}: {plan}");
    choices.into_iter().fold(context.clone(), |context, (class, choice)| context.with_choice(class, choice))
}

/// The same device, with the tiles of a real GPU.
pub fn as_a_gpu(context: &Context) -> Context {
    context.with_capabilities(|capabilities| capabilities.software = false)
}

/// The same device, with the tiles of a GPU whose subgroups may have 64 lanes.
pub fn with_wide_subgroups(context: &Context) -> Context {
    as_a_gpu(context).with_capabilities(|capabilities| {
        let sizes = capabilities.subgroup_sizes.as_ref().expect("this test needs subgroups");
        capabilities.subgroup_sizes = Some(*sizes.start()..=64.max(*sizes.end()));
        (capabilities.learned_lanes, capabilities.has_quad_layout) = (None, false);
    })
}

/// The same device, with tensors split at `bytes`.
pub fn with_binding_limit(context: &Context, bytes: usize) -> Context {
    context.with_capabilities(|capabilities| capabilities.binding_bytes = bytes)
}

/// The same device, with every `right` in its templates replaced by `wrong`.
pub fn with_fault(context: &Context, right: &str, wrong: &str) -> Context {
    let templates =
        wgsparse_shaders::paths().into_iter().map(|path| (path, wgsparse_shaders::template(path).unwrap()));
    let broken: Vec<_> = templates.filter(|(_, text)| text.contains(right)).collect();
    assert!(!broken.is_empty(), "no template has {right:?}");
    broken.iter().fold(context.clone(), |context, (path, text)| {
        context.with_template(path, text.replace(right, wrong))
    })
}
