//! Finds out which elements of a fragment each thread holds. That is the driver's choice, and no API tells it.

use serde::Serialize;

use crate::{Call, Context, DType, HostTensor, Planner, Result, Shader};

/// The fragment's side in the quad layout (`shaders/lib/lanes.wgsl`).
pub const QUAD_SIDE: usize = 16;
/// The subgroup's size in that layout.
pub const QUAD_LANES: usize = 32;
const OWN_ELEMENTS: usize = 8;

/// What `shaders/probe/layout.wgsl` finds: numbers of elements, `lane * 8 + place`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    /// The number of the element at each place of a row-major matrix.
    pub left: Vec<f32>,
    pub right: Vec<f32>,
    pub sums: Vec<f32>,
    /// What each element of the sums reads as, when they hold the matrix `right`.
    pub read_back: Vec<f32>,
}

impl Layout {
    pub fn quad() -> Self {
        let number = |line: usize, place: usize| {
            let lane = line % 8 * 4 + place % 8 / 2;
            (lane * OWN_ELEMENTS + line / 8 * 4 + place / 8 * 2 + place % 2) as f32
        };
        let places = (0..QUAD_SIDE * QUAD_SIDE).map(|index| (index / QUAD_SIDE, index % QUAD_SIDE));
        let sums: Vec<f32> = places.clone().map(|(row, col)| number(row, col)).collect();
        let right: Vec<f32> = places.map(|(row, col)| number(col, row)).collect();
        let mut read_back = vec![0.0; sums.len()];
        sums.iter().zip(&right).for_each(|(&element, &value)| read_back[element as usize] = value);
        Self { left: sums.clone(), right, sums, read_back }
    }
}

impl Context {
    /// The same device, with element access if the probe finds the quad layout in every type that it has.
    pub(crate) async fn with_probed_layout(self) -> Self {
        let capabilities = self.capabilities();
        let mut has_quad_layout = capabilities.takes_spirv
            && capabilities.fragment == Some(QUAD_SIDE)
            && capabilities.subgroup_sizes == Some(QUAD_LANES..=QUAD_LANES);
        for dtype in DType::FLOATS.into_iter().filter(|&dtype| capabilities.fragment_for(dtype).is_ok()) {
            // A probe that fails leaves the layout unknown, and products pass through shared memory.
            has_quad_layout = has_quad_layout
                && self.probe_layout(dtype, QUAD_SIDE).await.is_ok_and(|found| found == Layout::quad());
        }
        self.with_capabilities(|capabilities| capabilities.has_quad_layout = has_quad_layout)
    }

    /// For a device whose subgroups have one lane for every eight elements of a fragment.
    pub(crate) async fn probe_layout(&self, dtype: DType, side: usize) -> Result<Layout> {
        let count = side * side;
        let mut planner = Planner::new(self, dtype);
        let kernel = planner.kernel(layout_shader(side))?;
        planner.build()?;
        let upload = |element: &dyn Fn(usize) -> usize| {
            let values: Vec<f32> = (0..count).map(|index| element(index) as f32).collect();
            self.upload(&HostTensor::from_f32(dtype, &[count], &values)?)
        };
        let (pairs, identity) = (upload(&|index| index)?, upload(&|index| (index % (side + 1) == 0).into())?);
        let numbers = self.zeros(DType::F32, &[4 * count])?;
        let mut call = Call::new(self);
        call.launch(&kernel, 1)
            .bind("pairs", &pairs)
            .bind("identity", &identity)
            .bind("numbers", &numbers)
            .add()?;
        self.submit(|encoder| call.record(encoder))?;
        let found = self.download_async(&numbers).await?.to_f32();
        let [left, right, sums, read_back] =
            std::array::from_fn(|part| found[part * count..][..count].to_vec());
        Ok(Layout { left, right, sums, read_back })
    }
}

/// The probe's kernel, for fragments of this side.
pub fn layout_shader(side: usize) -> Shader {
    #[derive(Serialize)]
    struct Constants {
        mma_size: usize,
    }
    Shader::new("layout", "probe/layout.wgsl").constants(Constants { mma_size: side })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn the_quad_layout_is_what_the_shaders_describe() {
        let Layout { left, right, .. } = Layout::quad();
        // Lane 6 has g = 1 and t = 2.
        let own = [(1, 4), (1, 5), (1, 12), (1, 13), (9, 4), (9, 5), (9, 12), (9, 13)];
        let numbers: [f32; 8] = std::array::from_fn(|place| (6 * 8 + place) as f32);
        assert_eq!(own.map(|(row, col)| left[row * 16 + col]), numbers);
        assert_eq!(own.map(|(col, row)| right[row * 16 + col]), numbers);
    }

    #[test]
    #[ignore = "needs lavapipe 26"]
    fn needs_lavapipe_element_access_is_offered_only_where_the_probe_finds_the_quad_layout() {
        let context = testing::context();
        let capabilities = context.capabilities();
        let side = capabilities.fragment_for(DType::F16).unwrap();
        let lanes = side * side / OWN_ELEMENTS;
        assert!(
            capabilities.takes_spirv && capabilities.subgroup_sizes == Some(lanes..=lanes),
            "{capabilities:?}"
        );

        let layout = pollster::block_on(context.probe_layout(DType::F16, side)).unwrap();
        let Layout { left, right, sums, read_back } = &layout;
        for numbers in [left, right, sums] {
            let mut sorted = numbers.clone();
            sorted.sort_by(f32::total_cmp);
            assert!(sorted.iter().enumerate().all(|(index, &number)| number == index as f32), "{numbers:?}");
        }
        assert_eq!(&sums.iter().map(|&element| read_back[element as usize]).collect::<Vec<_>>(), right);
        assert_eq!(capabilities.has_quad_layout, layout == Layout::quad());
    }
}
