//! Plans for devices that the tests lack, and their shaders in other languages. Nothing here needs a driver.

mod attention;
mod compilers;
mod configs;
mod kernels;
mod score;
mod templates;
mod thinning;
mod tilings;
mod translation;
mod tuning;
mod vendors;
mod workloads;
