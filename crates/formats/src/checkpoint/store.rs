//! The tensors of a model, in however many files.

use std::path::PathBuf;
use wgsparse_gpu::Result;

use crate::stored::{Stored, Tensors};

pub(super) trait Store: Send + Sync {
    fn paths(&self) -> Vec<PathBuf>;

    /// Sorted.
    fn names(&self) -> Vec<&str>;

    fn has(&self, name: &str) -> bool;

    /// Only this tensor's file need be there.
    fn get(&self, name: &str) -> Result<Option<&Stored>>;

    /// The tensors whose names are wanted. Only their files need be there.
    fn select(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<&Stored>>;
}

/// A model whose headers have all been read.
pub(super) struct Listed {
    pub paths: Vec<PathBuf>,
    pub tensors: Tensors,
}

impl Store for Listed {
    fn paths(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    fn names(&self) -> Vec<&str> {
        self.tensors.keys().map(String::as_str).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    fn get(&self, name: &str) -> Result<Option<&Stored>> {
        Ok(self.tensors.get(name))
    }

    fn select(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<&Stored>> {
        Ok(self.tensors.values().filter(|tensor| is_wanted(&tensor.name)).collect())
    }
}
