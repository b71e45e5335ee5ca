"""mix_types.py OUT.gguf IN.gguf...: takes the tensors of one model from its inputs in turn. It needs `gguf`."""

import sys

import gguf

output, *inputs = sys.argv[1:]
readers = [gguf.GGUFReader(path) for path in inputs]
writer = gguf.GGUFWriter(output, readers[0].fields["general.architecture"].contents())
for name, field in readers[0].fields.items():
    if not name.startswith("GGUF.") and name != "general.architecture":
        writer.add_key_value(name, field.contents(), field.types[0], sub_type=field.types[-1])
for index in range(len(readers[0].tensors)):
    tensor = readers[index % len(readers)].tensors[index]
    writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
