// A crew is the loaders that fetch at the same point of the loop.
#for loader_set in loader_sets
#set name, LoaderSet = loader_set.name, loader_set.name | title

struct {{ LoaderSet }} {
    #for loader in loader_set.loaders
    {{ loader.operand }}: {{ loader.name | title }},
    #endfor
}

fn {{ name }}_begin(tile: Tile, thread: Thread) -> {{ LoaderSet }} {
    return {{ LoaderSet }}(
        #for loader in loader_set.loaders
        {{ loader.name }}_begin(tile, thread),
        #endfor
    );
}

fn {{ name }}_fetch(loader_set: {{ LoaderSet }}, tile: Tile, step: Step) -> {{ LoaderSet }} {
    return {{ LoaderSet }}(
        #for loader in loader_set.loaders
        #if operands.two_depths
        {{ loader.name }}_fetch(loader_set.{{ loader.operand }}, in_piece(tile, step.part), step),
        #else
        {{ loader.name }}_fetch(loader_set.{{ loader.operand }}, tile, step),
        #endif
        #endfor
    );
}
#if tiling.staging == "direct"

fn {{ name }}_mask(loader_set: {{ LoaderSet }}, tile: Tile, step: Step) -> {{ LoaderSet }} {
    return {{ LoaderSet }}(
        #for loader in loader_set.loaders
        {{ loader.name }}_mask(loader_set.{{ loader.operand }}, tile, step),
        #endfor
    );
}
#endif
#if loader_set.form == "staged"

fn {{ name }}_put(loader_set: {{ LoaderSet }}, buffer: u32) {
    #for loader in loader_set.loaders
    {{ loader.name }}_put(loader_set.{{ loader.operand }}, buffer);
    #endfor
}
#endif
#endfor
