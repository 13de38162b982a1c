//! Plans for devices that the tests lack, and their shaders in other languages. Nothing here runs a kernel.

mod attention;
mod compilers;
mod configs;
mod kernels;
mod radv;
mod score;
mod templates;
mod thinning;
mod tilings;
mod translation;
mod tuning;
mod vendors;
mod verdicts;
mod workloads;
