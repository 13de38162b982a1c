// The FMA loop's sums in two levels.

#include "common/carry.wgsl"

fn carry_fragment(totals: SumFragment, running: SumFragment) -> array<SumFragment, 2> {
    #for row in range(4)
    let row{{ row }} = carry(totals[{{ row }}], running[{{ row }}]);
    #endfor
    return array(SumFragment(row0.total, row1.total, row2.total, row3.total), SumFragment(row0.rest, row1.rest, row2.rest, row3.rest));
}
#for height in heights

fn carry_{{ height.rows }}_rows(totals: ptr<function, Results{{ height.rows }}>, running: Results{{ height.rows }}) -> Results{{ height.rows }} {
    var rests: Results{{ height.rows }};
    #for operand in rights
    #for row in range(height.sums.left.fragments)
    #for col in range(height.sums.right.fragments)
    #set fragment = operand ~ ".f" ~ row ~ "_" ~ col
    {
        let carried = carry_fragment((*totals).{{ fragment }}, running.{{ fragment }});
        (*totals).{{ fragment }} = carried[0];
        rests.{{ fragment }} = carried[1];
    }
    #endfor
    #endfor
    #endfor
    return rests;
}
#endfor
