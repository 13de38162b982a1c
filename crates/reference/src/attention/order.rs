//! The reference numbers rows by heads, whatever order a call's tensors have.

use wgsparse_gpu::HostTensor;
use wgsparse_ops::attention::Order;

/// The rows of `q` or of `k`, and of the tensors like them.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    order: Order,
    batch: usize,
    heads: usize,
    pub length: usize,
}

impl Rows {
    pub fn of(order: Order, tensor: &HostTensor) -> Self {
        let [batch, heads, length, _] = order.arrange(std::array::from_fn(|axis| tensor.shape()[axis]));
        Self { order, batch, heads, length }
    }

    /// That of the call's tensor.
    pub fn shape(self, head_size: usize) -> [usize; 4] {
        self.order.arrange([self.batch, self.heads, self.length, head_size])
    }

    /// Where the row of this number lies in the call's tensor.
    pub fn stored_at(self, number: usize) -> usize {
        self.swapped(number, [self.heads, self.length])
    }

    /// The numbers of the rows that lie there.
    pub fn numbers(self, stored: &[usize]) -> Vec<usize> {
        stored.iter().map(|&row| self.swapped(row, [self.length, self.heads])).collect()
    }

    /// A row of `[Z, outer, inner]` as one of `[Z, inner, outer]`, if the orders differ.
    fn swapped(self, row: usize, [outer, inner]: [usize; 2]) -> usize {
        match self.order {
            Order::Heads => row,
            Order::Tokens => (row / (outer * inner) * inner + row % inner) * outer + row / inner % outer,
        }
    }

    pub fn by_heads(self, tensor: &HostTensor) -> HostTensor {
        if self.order == Order::Heads {
            return tensor.clone();
        }
        let shape = [self.batch, self.heads, self.length, tensor.cols()];
        HostTensor::from_rows(tensor.dtype(), &shape, |row, values| {
            tensor.read(self.stored_at(row), 0, values)
        })
        .expect("the host has room for the reference")
    }
}
