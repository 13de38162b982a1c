// naga includes this file. What it uses of it is in metal_stdlib.
