//! The reference of an operator that chooses its own groups.

use std::sync::Mutex;

use crate::gpu::lock;
use crate::reference::{Expected, Failure};

/// The reference for the indices that the GPU last chose. Tuning checks many kernels that all choose alike.
#[derive(Default)]
pub struct LastChoice(Mutex<Option<(Vec<i32>, Vec<Expected>)>>);

impl LastChoice {
    pub fn expected(
        &self,
        indices: Vec<i32>,
        judge: impl FnOnce(&[i32]) -> Result<Vec<Expected>, Failure>,
    ) -> Result<Vec<Expected>, Failure> {
        let mut last = lock(&self.0);
        if let Some((_, expected)) = last.as_ref().filter(|(known, _)| *known == indices) {
            return Ok(expected.clone());
        }
        let expected = judge(&indices)?;
        *last = Some((indices, expected.clone()));
        Ok(expected)
    }
}
