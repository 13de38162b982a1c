//! Scenarios with the order by tokens, a soft cap, a mask or sinks. Most have all four, and so share their kernels.

use wgsparse::attention::Order;
use wgsparse::{DType, HostTensor};

use super::{HEAD_SIZE, Unit, with_first_column};
use crate::support::attention::Case;
use crate::support::{mapped, random};

const HIDES: f64 = f64::NEG_INFINITY;

impl Case {
    /// With a mask from each entry's row, counted over all its matrices, its column, and a normal value.
    fn masked(&self, leading: [usize; 2], entry: impl Fn(usize, usize, f64) -> f64) -> Self {
        let (dtype, sizes @ [_, keys]) = (self.config.dtype, self.inputs().sizes(self.config.order));
        let normal = random(dtype, &[leading, sizes].concat(), 4);
        let values =
            normal.to_f64().into_iter().enumerate().map(|(at, value)| entry(at / keys, at % keys, value));
        let mask = HostTensor::from_f64(dtype, normal.shape(), &values.collect::<Vec<_>>()).unwrap();
        self.with(|case| (case.config.mask, case.mask) = (Some(leading), Some(mask)))
    }

    fn with_sinks(&self, sinks: [f32; 4]) -> Self {
        let sinks = HostTensor::from_f32(DType::F32, &[4], &sinks).unwrap();
        self.with(|case| (case.config.has_sinks, case.sinks) = (true, Some(sinks)))
    }

    /// The same elements, read in the other order.
    fn by_tokens(&self) -> Self {
        let reshaped = |tensor: &HostTensor| {
            let shape = Order::Tokens.arrange(tensor.shape().try_into().unwrap());
            HostTensor::from_f64(tensor.dtype(), &shape, &tensor.to_f64()).unwrap()
        };
        self.with(|case| {
            case.config.order = Order::Tokens;
            [case.q, case.k, case.v, case.d_o] = [&self.q, &self.k, &self.v, &self.d_o].map(reshaped);
        })
    }

    fn with_every_option(&self) -> Self {
        let case = self
            .by_tokens()
            .with_sinks([2.0, -1.0, 6.0, f32::NEG_INFINITY])
            .with(|case| case.config.softcap = Some(3.0));
        case.masked([2, 4], |row, _, value| if value < -0.5 || row % 9 == 4 { HIDES } else { value })
    }
}

pub fn the_options_combine_with_the_other_rules(unit: Unit) {
    let case = unit.case(2, 70, 131).with_every_option();
    unit.check(&case);
    let hiding = case.with(|case| {
        (case.config.causal, case.config.window, case.lengths) = (true, Some(90), Some(vec![124, 33]));
    });
    unit.check(&hiding);
    unit.check(&hiding.with_layout(16, 4, |[head, row, col]| (head + row + col) % 3 != 1));
}

pub fn the_options_hold_for_one_row_over_a_short_and_a_long_cache(unit: Unit) {
    for keys in [131, 1100] {
        unit.check(&unit.case(2, 1, keys).with_every_option().with(|case| case.config.backward = false));
    }
}

pub fn a_mask_hides_nan_and_may_hold_the_lowest_number(unit: Unit) {
    let lowest = -f64::from(match unit.dtype {
        DType::F16 => 65504.0,
        DType::Bf16 => f32::from_bits(0x7f7f_0000),
        _ => f32::MAX,
    });
    let case = unit.case(2, 70, 131).with_every_option();
    // A row of k or v holds one key head of one position.
    let spoilt = |tensor: &HostTensor| {
        mapped(tensor, |row, value| if row / 2 % 131 % 50 == 7 { f64::NAN } else { value })
    };
    let hidden = case.with(|case| (case.k, case.v) = (spoilt(&case.k), spoilt(&case.v))).masked(
        [2, 4],
        |_, key, value| match key % 50 {
            7 => HIDES,
            ..20 => lowest,
            _ => value,
        },
    );
    let outcome = unit.check(&hidden);
    assert!(
        ["o", "dq", "dk", "dv", "dsinks"].iter().flat_map(|name| outcome.floats(name)).all(f32::is_finite)
    );

    // The lowest number hides nothing: a row that has no other still sees its keys.
    let padded = case.masked([2, 4], |row, _, value| if row % 70 < 3 { lowest } else { value });
    assert!(unit.check(&padded).floats("o")[3 * HEAD_SIZE..][..HEAD_SIZE].iter().all(|&value| value != 0.0));
}

pub fn a_sink_may_take_all_of_the_weight_or_none(unit: Unit) {
    let case = unit.case(1, 150, 131).with(|case| case.config.causal = true);
    let outcome = unit.check(&case.with_sinks([300.0, -300.0, 0.5, 30.0]));
    // These rows see no key.
    assert_eq!(outcome.floats("lse")[300..319], [0.5; 19]);

    // Scores near 500, where the gradients keep a row's max apart.
    let large = case.with(|case| {
        case.config.scale = Some(0.25);
        (case.q, case.k) = (with_first_column(&case.q, |_| 40.0), with_first_column(&case.k, |_| 50.0));
    });
    unit.check(&large.with_sinks([504.0, 498.0, 0.0, 700.0]));
}

pub fn a_soft_cap_may_be_far_above_or_below_the_scores(unit: Unit) {
    for cap in [1e6, 0.25] {
        unit.check(&unit.case(2, 70, 131).with_every_option().with(|case| case.config.softcap = Some(cap)));
    }
}
