//! The CPU references against independent facts. Nothing here needs a driver.

mod attention;
mod sparse;
