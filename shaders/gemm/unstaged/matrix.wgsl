// A worker on matrix units with the quad layout. Each lane's loads become its own elements of the fragments.
//
// A quad holds an eighth of an operand's lines, and each of its lanes a quarter of the step's k. The units get the
// product transposed, so that a quad's lines of `right` are a run of the result.
#set products = teams.depth // 16

// The neighbouring k of one lane.
const LANE_DEPTH = min(BLOCK_K / 4u, 8u);

// A quad's lines are neighbours where loads or stores run across them.
fn own_right_mn(quad: u32, index: u32) -> u32 { return quad * (BLOCK_N / 8u) + index; }
fn own_left_mn(quad: u32, index: u32) -> u32 { return {{ "quad * (BLOCK_M / 8u) + index" if left.is_transposed else "index * 8u + quad" }}; }

// In a transposed operand neighbouring quads want neighbouring runs, but the cache serves eight neighbouring lanes
// at a time. When shuffling, those eight load one run for each quad.
fn stands_for(lane: u32) -> u32 { return lane % 8u * 4u + lane / 8u % 4u; }
fn stand_in(lane: u32) -> u32 { return lane % 4u * 8u + lane / 4u % 8u; }
#for operand in [left, right]
#set name, Name, tensor = operand.name, operand.name | title, operand.tensor

// It is fetched as its lines, 32 of k at a time, or when transposed as its k.
fn fetch_{{ name }}(tile: Tile, step: Step, own_lane: u32) -> {{ Name }} {
    let lane = {{ "stands_for(own_lane)" if operand.is_shuffled else "own_lane" }};
    let quad = lane / 4u % 8u;
    return {{ Name }}(
        #for load in range(operand.loads)
        #if operand.is_transposed
        load_{{ tensor }}({{ name }}_mn_offset(tile, own_{{ name }}_mn(quad, 0u)) + lane % 4u * LANE_DEPTH * {{ tensor }}_pitch() + {{ name }}_k_offset(step) + {{ load // 8 * 32 + load % 8 }}u * {{ tensor }}_pitch()),
        #else
        #set slices = operand.loads // (operand.lines // 8)
        load_{{ tensor }}({{ name }}_mn_offset(tile, own_{{ name }}_mn(quad, {{ load // slices }}u)) + lane % 4u + {{ name }}_k_offset(step) + {{ load % slices * 4 }}u),
        #endif
        #endfor
    );
}

fn own_{{ name }}(fetched: {{ Name }}, lane: u32) -> {{ Name }} {
    #if operand.is_shuffled
    return {{ Name }}(
        #for load in range(operand.loads)
        from_lane(vec4(fetched.load{{ load }}{{ ", 0u, 0u" if operand.swizzle == ".xy" else "" }}), stand_in(lane)){{ operand.swizzle }},
        #endfor
    );
    #else
    return fetched;
    #endif
}
#endfor

struct Sums {
    #for row in range(left.lines // 16)
    #for col in range(right.lines // 16)
    f{{ row }}_{{ col }}: AccFragment,
    #endfor
    #endfor
}

// Operands stay words until here: NVIDIA's compiler takes a fragment apart to carry it into a loop's next turn.
fn add(before: Sums, left: Left, right: Right) -> Sums {
    var sums = before;
    #for product in range(products)
    #for operand, role in [[left, "right"], [right, "left"]]
    #set words, slices = operand.name ~ ".load", (products + 1) // 2
    #for index in range(operand.lines // 16)
    #if operand.is_transposed
    let {{ operand.name }}{{ product }}_{{ index }}_ = transposed_{{ role }}_fragment(vec4({% for k in range(4) %}{{ words }}{{ 4 * product + k }}{{ "." ~ "xyzw"[index] if operand.lines > 16 else "" }}, {% endfor %}));
    #else
    let {{ operand.name }}{{ product }}_{{ index }}_ = {{ role }}_fragment(vec4({% for line in range(2) %}{{ words }}{{ (2 * index + line) * slices + product // 2 }}.{{ ["xy", "zw"][product % 2] }}, {% endfor %}));
    #endif
    #endfor
    #endfor
    #for col in range(right.lines // 16)
    #for row in range(left.lines // 16)
    sums.f{{ row }}_{{ col }} = mma(right{{ product }}_{{ col }}_, left{{ product }}_{{ row }}_, sums.f{{ row }}_{{ col }});
    #endfor
    #endfor
    #endfor
    return sums;
}

fn run_place(lane: u32, index: u32) -> vec2<u32> {
    return vec2(own_left_mn(lane % 4u * 2u + index % 2u, index / 2u), own_right_mn(lane / 4u, 0u));
}
#for index in range(runs)

fn run_{{ index }}(sums: Sums) -> Values {
    return Values(
        #for col in range(8)
        {{ "acc_elements(sums.f" ~ index // 4 ~ "_" ~ col // 2 ~ ")[" ~ col % 2 ~ "][" ~ index % 4 ~ "]" if col < result.run else "0.0" }},
        #endfor
    );
}
#endfor
