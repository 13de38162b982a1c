//! What a visitor can do about a failure.

use wgsparse_gpu::Error;

pub const FOR_A_BUG: &str = "This is a fault of wgsparse or of the browser. Try the other suites, and report \
    this message with the adapter's name.";

pub fn advise(error: &Error) -> &'static str {
    match error {
        Error::NoAdapter(_) => {
            "Use a current Chrome, Edge, Firefox or Safari with hardware acceleration on, and open this page \
             over HTTPS or from localhost. On Linux, WebGPU may need turning on: \
             chrome://flags/#enable-unsafe-webgpu, or dom.webgpu.enabled in Firefox's about:config."
        }
        Error::DeviceLost(_) => {
            "The system resets a GPU that runs out of memory or stays busy for seconds. Choose smaller sizes or \
             less GPU memory, and run again. If no adapter is found then, restart the browser."
        }
        Error::OutOfMemory(_) => {
            "Close other tabs and programs that use the GPU, or choose smaller sizes, and run again."
        }
        Error::Unsupported(_) => "Choose smaller sizes, or try another browser.",
        Error::InvalidArgument(_) => "Change or clear the case filter, and run again.",
        _ => FOR_A_BUG,
    }
}
