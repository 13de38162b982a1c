//! Tensor files: safetensors, npy and npz.
