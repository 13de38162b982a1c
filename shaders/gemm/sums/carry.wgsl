// The FMA loop's sums in two levels.

#include "lib/promote.wgsl"

fn promote_fragment(totals: AccFragment, running: AccFragment) -> array<AccFragment, 2> {
    #for row in range(4)
    let row{{ row }} = promote(totals[{{ row }}], running[{{ row }}]);
    #endfor
    return array(AccFragment(row0.total, row1.total, row2.total, row3.total), AccFragment(row0.rest, row1.rest, row2.rest, row3.rest));
}
#for block_m in block_ms

fn carry_{{ block_m.rows }}_rows(totals: ptr<function, Results{{ block_m.rows }}>, running: Results{{ block_m.rows }}) -> Results{{ block_m.rows }} {
    var rests: Results{{ block_m.rows }};
    #for operand in rights
    #for row in range(block_m.sums.left.fragments)
    #for col in range(block_m.sums.right.fragments)
    #set fragment = operand ~ ".f" ~ row ~ "_" ~ col
    {
        let carried = promote_fragment((*totals).{{ fragment }}, running.{{ fragment }});
        (*totals).{{ fragment }} = carried[0];
        rests.{{ fragment }} = carried[1];
    }
    #endfor
    #endfor
    #endfor
    return rests;
}
#endfor
