// A vote of a tile that one subgroup has to itself.

fn prepare_vote() {}
fn any_thread(flag: bool) -> bool { return subgroupAny(flag); }
