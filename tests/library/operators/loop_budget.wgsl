// count = the trips of a counted loop, which runs in each step beside two loops that are never entered.

struct Params { steps: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ output("count", "u32") }}

fn idle() {
    for (var turn = 0u; turn < hidden_zero(); turn++) { store_count(count_row(0u), turn); }
}

@compute @workgroup_size(1)
fn main() {
    for (var step = 0u; step < params.steps; step++) {
        if step == params.steps { idle(); idle(); }
        for (var turn = 0u; turn < 200u; turn += 2u) { store_count(count_row(0u), load_count(count_row(0u)) + 1u); }
    }
}
