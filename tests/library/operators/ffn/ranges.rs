//! f16 blocks whose inputs and results fit the type, though what lies between does not.

use super::*;
use crate::support::mapped;

impl Inputs {
    /// Multiplies each row of x, gate, up, down and dy by a factor, from its number.
    fn scaled(self, factors: impl Fn(usize) -> [f64; 5]) -> Self {
        let Block { x, w_gate, w_up, w_down } = &self.block;
        let scale = |tensor, which: usize| mapped(tensor, |row, value| value * factors(row)[which]);
        let block = Block {
            x: scale(x, 0),
            w_gate: scale(w_gate, 1),
            w_up: scale(w_up, 2),
            w_down: scale(w_down, 3),
        };
        Self { block, dy: scale(&self.dy, 4), ..self }
    }
}

fn ragged() -> Inputs {
    Inputs::new(training(DType::F16, [70, 40], [6, 19, 3]))
}

fn check_everywhere(inputs: &Inputs) {
    for context in support::contexts() {
        let outcome = inputs.check(&context);
        assert!(["y", "dx"].iter().flat_map(|name| outcome.floats(name)).all(f32::is_finite));
        inputs.check_dense(&context);
    }
}

#[test]
fn hidden_values_may_be_too_large() {
    // h is near 10⁵, and then a and u are too.
    check_everywhere(&ragged().scaled(|_| [1.0, 300.0, 300.0, 1e-3, 1e-2]));
    check_everywhere(&ragged().scaled(|_| [300.0, 300.0, 1e-3, 1e-3, 1e-2]));
    check_everywhere(&ragged().scaled(|_| [300.0, 1e-3, 300.0, 1e-3, 1e-2]));
}

#[test]
fn shares_past_the_range_may_cancel() {
    let of = |shape: &[usize], values: &[f32]| HostTensor::from_f32(DType::F16, shape, values).unwrap();
    // Each h is 400, and the groups' shares of y are 400,000, its negative, and 100.
    let (gate, w_down) = (of(&[3, 1], &[20.0; 3]), of(&[1, 3], &[1000.0, -1000.0, 0.25]));
    let block = Block { x: of(&[1, 1], &[1.0]), w_gate: gate.clone(), w_up: gate, w_down };
    let inputs =
        Inputs { block, dy: of(&[1, 1], &[1.0]), ..Inputs::new(training(DType::F16, [1, 1], [3, 1, 3])) };
    let inputs = inputs.choosing(&[0, 1, 2]);
    for context in support::contexts() {
        let outcome = inputs.guarded(&context);
        assert_eq!([outcome.floats("y"), outcome.floats("dx")], [[100.0], [200.0]]);
    }
}

#[test]
fn hidden_values_may_be_too_small() {
    check_everywhere(&ragged().scaled(|_| [1.0, 1e-3, 1e-3, 1e4, 1.0]));
    // u is near 10⁻⁶.
    check_everywhere(&ragged().scaled(|_| [1e-3, 1e3, 1e-3, 1e4, 1.0]));
}

#[test]
fn hidden_gradients_may_be_too_large_or_too_small() {
    check_everywhere(&ragged().scaled(|_| [1e-3, 0.1, 0.1, 3e4, 3e3]));
    check_everywhere(&ragged().scaled(|_| [1e-3, 1e3, 1e3, 1e-3, 1e-3]));
    check_everywhere(&ragged().scaled(|_| [1e3, 1e-3, 1e-3, 1e-3, 1e-3]));
}

#[test]
fn saved_values_keep_every_bit_of_f16() {
    // Just past a multiple of 2⁻¹⁰, where one bit fewer would cost the most.
    let filled = |shape: &[usize], values: &[f32]| HostTensor::from_f32(DType::F16, shape, values).unwrap();
    let [w_gate, w_up] = [0.00109, 0.0011].map(|small| filled(&[1, 2], &[1.0, small]));
    let block = Block { x: filled(&[1, 2], &[1.0; 2]), w_gate, w_up, w_down: filled(&[2, 1], &[1.3; 2]) };
    let inputs = Inputs {
        block,
        dy: filled(&[1, 2], &[1.3; 2]),
        ..Inputs::new(training(DType::F16, [1, 2], [1, 1, 1]))
    };
    inputs.check_dense(&support::context());
}

#[test]
fn each_token_has_its_own_scale() {
    // Some have no gradient at all, as padding has none.
    let of_token = |row: usize| [[1e-3, 0.0], [1.0, 1e-2], [300.0, 1e-4], [1e-2, 1.0]][row % 4];
    let inputs = ragged().scaled(|row| [of_token(row)[0], 1.0, 1.0, 1e-2, of_token(row)[1]]);
    check_everywhere(&inputs);
    // Nothing of one call's scales is left for the next.
    let ffn = Op::<Both>::new(&support::context(), &inputs.config).unwrap();
    let run = |inputs: &Inputs| inputs.verify(Outcome::guarded(&ffn, &inputs.sources())).bits();
    let [first, _, again] = [&ragged(), &inputs, &ragged()].map(run);
    assert!(first == again);
}
