// A strip is one operand's fragments at one k. Sums have a fragment for each pair from a left and a right strip.
// Each fragment is a member of its own: as arrays they run at a ninth of the speed.
#for strip in strips

struct {{ strip.name }} {
    #for index in range(strip.fragments)
    f{{ index }}: {{ strip.side | title }}Fragment,
    #endfor
}
#endfor
#for block in sums
#set name, Sums = block.name, block.name | title

struct {{ Sums }} {
    #for row in range(block.left.fragments)
    #for col in range(block.right.fragments)
    f{{ row }}_{{ col }}: AccFragment,
    #endfor
    #endfor
}

fn {{ name }}_add(sums: {{ Sums }}, left: {{ block.left.name }}, right: {{ block.right.name }}) -> {{ Sums }} {
    return {{ Sums }}(
        #for row in range(block.left.fragments)
        #for col in range(block.right.fragments)
        mma(left.f{{ row }}, right.f{{ col }}, sums.f{{ row }}_{{ col }}),
        #endfor
        #endfor
    );
}
#endfor
