"""Compiles a directory of SPIR-V files with the Vulkan driver, which is to be RADV.

Prints a line of JSON for each, with the driver's version and statistics. The device and the
pipelines are made as wgpu makes them, as far as the compiler sees. wgpu itself is not used, since
it gives no statistics.
"""

import ctypes
import json
import sys
from array import array
from collections import defaultdict
from ctypes import addressof, byref, c_char_p, c_float, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import TypeAlias

VULKAN_1_3 = 1 << 22 | 3 << 12
EXTENSIONS = (
    b"VK_KHR_cooperative_matrix",
    b"VK_KHR_pipeline_executable_properties",
    b"VK_EXT_robustness2",
)
COMPUTE_STAGE, ALLOW_VARYING_SUBGROUP_SIZE, CAPTURE_STATISTICS = 0x20, 0x1, 0x40
UNIFORM_BUFFER, STORAGE_BUFFER = 6, 7

# VkStructureType
APPLICATION, INSTANCE, QUEUE, DEVICE = 0, 1, 2, 3
SHADER_MODULE, STAGE, COMPUTE_PIPELINE, PIPELINE_LAYOUT, SET_LAYOUT = 16, 18, 29, 30, 32
FEATURES_2, EXECUTABLE, STATISTIC = 1000059000, 1000269003, 1000269004
# Those of Vulkan 1.1, 1.2 and 1.3, and of each of the extensions.
FEATURE_STRUCTS = (49, 51, 53, 1000506000, 1000269000, 1000286000)
# More than any of them has.
MOST_FEATURES = 64
# VkPhysicalDeviceProperties fits these.
PROPERTIES_WORDS = 256

# SPIR-V
HEADER_WORDS = 5
OP_TYPE_ARRAY, OP_TYPE_POINTER, OP_CONSTANT, OP_VARIABLE, OP_DECORATE = 28, 32, 43, 59, 71
OP_FUNCTION = 54
BINDING, DESCRIPTOR_SET, UNIFORM_CLASS = 33, 34, 2

vulkan = ctypes.CDLL("libvulkan.so.1")


class Statistic(ctypes.Structure):
    _fields_ = (
        ("type", c_uint32),
        ("next", c_void_p),
        ("name", ctypes.c_char * 256),
        ("description", ctypes.c_char * 256),
        ("format", c_uint32),
        ("value", c_uint64),
    )


# An int is a uint32_t, and None a null pointer.
Member: TypeAlias = "int | ctypes._CDataType | None"
Pointer: TypeAlias = "ctypes._Pointer[ctypes.Structure]"


def struct(*members: Member) -> ctypes.Structure:
    """A C struct of these values, in the order of the Vulkan specification."""
    values = [
        c_uint32(member) if isinstance(member, int) else c_void_p() if member is None else member
        for member in members
    ]
    fields = [(f"member{index}", type(value)) for index, value in enumerate(values)]
    made: ctypes.Structure = type("Struct", (ctypes.Structure,), {"_fields_": fields})(*values)
    return made


def pointer_to(*members: Member) -> Pointer:
    return ctypes.pointer(struct(*members))


def check(result: int, what: str) -> None:
    if result != 0:
        sys.exit(f"{what} has failed with VkResult {result}")


def create(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    check(getattr(vulkan, function)(*arguments, None, byref(handle)), function)
    return handle


def find_adapter() -> c_void_p:
    application = pointer_to(APPLICATION, None, None, 0, None, 0, VULKAN_1_3)
    info = pointer_to(INSTANCE, None, 0, application, 0, None, 0, None)
    instance, physical = create("vkCreateInstance", info), c_void_p()
    listed = vulkan.vkEnumeratePhysicalDevices(instance, byref(c_uint32(1)), byref(physical))
    check(listed, "vkEnumeratePhysicalDevices")
    return physical


def driver_version(physical: c_void_p) -> str:
    properties = (c_uint32 * PROPERTIES_WORDS)()
    vulkan.vkGetPhysicalDeviceProperties(physical, properties)
    version = properties[1]
    return f"{version >> 22}.{version >> 12 & 0x3FF}.{version & 0xFFF}"


def open_device(physical: c_void_p) -> c_void_p:
    """With every feature of these structs, among them robust buffer access, as in wgpu."""
    features = None
    for kind in (*FEATURE_STRUCTS, FEATURES_2):
        features = pointer_to(kind, features, (c_uint32 * MOST_FEATURES)())
    vulkan.vkGetPhysicalDeviceFeatures2(physical, features)
    queue = pointer_to(QUEUE, None, 0, 0, 1, ctypes.pointer(c_float(1)))
    extensions = pointer_to(*map(c_char_p, EXTENSIONS))
    info = pointer_to(DEVICE, features, 0, 1, queue, 0, None, len(EXTENSIONS), extensions, None)
    return create("vkCreateDevice", physical, info)


def descriptor_sets(spirv: bytes) -> list[list[tuple[int, int, int]]]:
    """The number, descriptor type and count of each binding of each set."""
    words, at = array("I", spirv), HEADER_WORDS
    declared: dict[int, list[list[int]]] = defaultdict(list)
    while words[at] & 0xFFFF != OP_FUNCTION:
        declared[words[at] & 0xFFFF].append(list(words[at + 1 : at + (words[at] >> 16)]))
        at += words[at] >> 16
    decorations = {(target, kind): values for target, kind, *values in declared[OP_DECORATE]}
    constants = {name: value for _, name, value, *_ in declared[OP_CONSTANT]}
    lengths = {name: constants[length] for name, _, length in declared[OP_TYPE_ARRAY]}
    pointees = {name: pointee for name, _, pointee in declared[OP_TYPE_POINTER]}
    sets: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for pointer, name, storage_class, *_ in declared[OP_VARIABLE]:
        if (name, BINDING) in decorations:
            kind = UNIFORM_BUFFER if storage_class == UNIFORM_CLASS else STORAGE_BUFFER
            binding = (decorations[name, BINDING][0], kind, lengths.get(pointees[pointer], 1))
            sets[decorations[name, DESCRIPTOR_SET][0]].append(binding)
    return [sets[number] for number in range(max(sets) + 1)]


def create_layout(device: c_void_p, spirv: bytes) -> c_void_p:
    layouts = []
    for bindings in descriptor_sets(spirv):
        entries = pointer_to(*(struct(*binding, COMPUTE_STAGE, None) for binding in bindings))
        info = pointer_to(SET_LAYOUT, None, 0, len(bindings), entries)
        layouts.append(create("vkCreateDescriptorSetLayout", device, info))
    info = pointer_to(PIPELINE_LAYOUT, None, 0, len(layouts), pointer_to(*layouts), 0, None)
    return create("vkCreatePipelineLayout", device, info)


def create_pipeline(device: c_void_p, spirv: bytes) -> c_void_p:
    info = pointer_to(SHADER_MODULE, None, 0, ctypes.c_size_t(len(spirv)), c_char_p(spirv))
    module, entry = create("vkCreateShaderModule", device, info), c_char_p(b"main")
    stage = struct(STAGE, None, ALLOW_VARYING_SUBGROUP_SIZE, COMPUTE_STAGE, module, entry, None)
    layout = create_layout(device, spirv)
    info = pointer_to(COMPUTE_PIPELINE, None, CAPTURE_STATISTICS, stage, layout, None, 0)
    return create("vkCreateComputePipelines", device, None, 1, info)


def statistics(device: c_void_p, pipeline: c_void_p) -> dict[str, int]:
    name = "vkGetPipelineExecutableStatisticsKHR"
    vulkan.vkGetDeviceProcAddr.restype = c_void_p
    address = vulkan.vkGetDeviceProcAddr(device, name.encode())
    query = ctypes.CFUNCTYPE(ctypes.c_int32, *[c_void_p] * 4)(address)
    executable, count = pointer_to(EXECUTABLE, None, pipeline, 0), c_uint32()
    check(query(device, executable, byref(count), None), name)
    found = (Statistic * count.value)(*[Statistic(STATISTIC)] * count.value)
    check(query(device, executable, byref(count), addressof(found)), name)
    return {statistic.name.decode(): statistic.value for statistic in found}


def main() -> None:
    physical = find_adapter()
    device, version = open_device(physical), driver_version(physical)
    for file in sorted(Path(sys.argv[1]).iterdir()):
        # If the driver refuses or crashes, the last name is the kernel's.
        print(file.name, file=sys.stderr, flush=True)
        pipeline = create_pipeline(device, file.read_bytes())
        print(json.dumps({"version": version, **statistics(device, pipeline)}))


if __name__ == "__main__":
    main()
