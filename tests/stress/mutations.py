"""Seeded damage to protobuf messages, JSON and bytes, that mostly keeps their structure."""

import math

from google.protobuf.descriptor import FieldDescriptor as Field

SMALL = [0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, -1, -2]
LARGE = [255, 4096, 65536, 2**24, 2**30, 2**31 - 1, 2**31, 2**32, 2**63 - 1, -(2**31), -(2**63)]
FLOATS = [0.0, 0.5, 1.0, 2.0, 3.7, -1.0, 1e-40, 1e-3, 1e9, 3e38, math.inf, -math.inf, math.nan]
ODD_TEXT = ["", " ", "../x", "a\n\x00b", "é" * 300, '%s{}\\"', "opencl:9999", "x" * 30_000]
_RANGES = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT64: range(2**64),
}


class Mutator:
    """`words` are strings that mean something to the server."""

    def __init__(self, chance, words):
        self.chance, self.words = chance, words

    def message(self, message):
        """Changes one field, at any depth. A field that is set is likelier than one that is not."""
        target = self.chance.choice(list(_parts(message)))
        present = [field for field, _ in target.ListFields()]
        if fields := present * 2 + list(target.DESCRIPTOR.fields):
            self._field(target, self.chance.choice(fields))

    def json(self, tree):
        places = list(_places(tree))
        holder, key = self.chance.choice(places)
        roll = self.chance.random()
        if roll < 0.1:
            del holder[key]
        elif roll < 0.6 and type(holder[key]) is int:
            holder[key] = self.number()
        else:
            odd = [None, True, [], {}, 10**400, [[[]]], {"array": "0.weight"}, {"infinity": "x"}]
            holder[key] = self.chance.choice([self.text(), self.chance.choice(FLOATS + odd)])

    def bytes(self, data):
        start = self.chance.randrange(len(data) + 1)
        end = self.chance.choice([start, start + 1, start + 1, start + 8, len(data)])
        return data[:start] + self.chance.randbytes(self.chance.choice([0, 1, 1, 8])) + data[end:]

    def number(self):
        return self.chance.choice(SMALL if self.chance.random() < 0.7 else LARGE)

    def text(self):
        return self.chance.choice(self.words if self.chance.random() < 0.7 else ODD_TEXT)

    def _field(self, message, field):
        value, roll = getattr(message, field.name), self.chance.random()
        if roll < 0.1:
            message.ClearField(field.name)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            if field.message_type.fields_by_name["value"].message_type:
                self.message(value[self.text()])
        elif not field.is_repeated:
            if field.message_type:
                value.SetInParent()
                self.message(value)
            else:
                setattr(message, field.name, self._scalar(field, value))
        elif value and roll < 0.25:
            del value[self.chance.randrange(len(value))]
        elif field.message_type:
            value.append(self.chance.choice(value)) if value and roll < 0.6 else value.add()
            self.message(value[-1])
        elif value and roll < 0.85:
            position = self.chance.randrange(len(value))
            value[position] = self._scalar(field, value[position])
        else:
            value.append(self._scalar(field, b""))

    def _scalar(self, field, old):
        if field.type == Field.TYPE_BYTES:
            return self.bytes(old)
        if field.type == Field.TYPE_STRING:
            return self.text()
        if field.type == Field.TYPE_BOOL:
            return not old
        if field.enum_type:
            return self.chance.choice([*field.enum_type.values_by_number, 99, -1])
        if field.cpp_type in _RANGES:
            number = self.number()
            return number if number in _RANGES[field.cpp_type] else 0
        return self.chance.choice(FLOATS)


def _parts(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in value if field.is_repeated else [value]:
                yield from _parts(part)


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _places(value)
