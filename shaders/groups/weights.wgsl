// Addresses in weights that hold `group_rows` rows for each group, from params.first_group on.
//
// Where no group straddles two bindings, a tile picks its binding once. Else each load picks its own.

// A tile's `piece`, and the `base` address of its group.
#macro locate_group(name, group)
    #set start = name ~ "_row((" ~ group ~ " - params.first_group) * params.group_rows)"
    #if operands.right_pieces > 1
    {{ start }} / {{ name }}_span(), {{ start }} % {{ name }}_span()
    #else
    0u, {{ start }}
    #endif
#endmacro

#macro fetch_weights(name)
{{- "load_" ~ name ~ ("_from(piece, address)" if operands.right_pieces > 1 else "(address)") -}}
#endmacro
