// A crew is the loaders that fetch at the same point of the loop.
#for crew in crews
#set name, Crew = crew.name, crew.name | title

struct {{ Crew }} {
    #for loader in crew.loaders
    {{ loader.operand }}: {{ loader.name | title }},
    #endfor
}

fn {{ name }}_begin(tile: Tile, thread: Thread) -> {{ Crew }} {
    return {{ Crew }}(
        #for loader in crew.loaders
        {{ loader.name }}_begin(tile, thread),
        #endfor
    );
}

fn {{ name }}_fetch(crew: {{ Crew }}, tile: Tile, step: Step) -> {{ Crew }} {
    return {{ Crew }}(
        #for loader in crew.loaders
        #if operands.two_depths
        {{ loader.name }}_fetch(crew.{{ loader.operand }}, in_piece(tile, step.part), step),
        #else
        {{ loader.name }}_fetch(crew.{{ loader.operand }}, tile, step),
        #endif
        #endfor
    );
}
#if tiling.staging == "direct"

fn {{ name }}_mask(crew: {{ Crew }}, tile: Tile, step: Step) -> {{ Crew }} {
    return {{ Crew }}(
        #for loader in crew.loaders
        {{ loader.name }}_mask(crew.{{ loader.operand }}, tile, step),
        #endfor
    );
}
#endif
#if crew.form == "staged"

fn {{ name }}_put(crew: {{ Crew }}, buffer: u32) {
    #for loader in crew.loaders
    {{ loader.name }}_put(crew.{{ loader.operand }}, buffer);
    #endfor
}
#endif
#endfor
