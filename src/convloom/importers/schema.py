"""Protocol buffer messages whose classes are made at run time, from a schema written as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from convloom.errors import FileError
from convloom.extras import require
from convloom.files import PathLike, read_bytes
from convloom.importers.text_format import text_fault


@dataclass(frozen=True, eq=False)
class Schema:
    """The part of a format's `.proto` file that an importer reads.

    A message maps each field's name to its number and type. A type is a scalar's name, such as
    `int64`, or a message's or an enum's. `T[]` is a list, and `T{}` a map from strings.
    Every single field answers `HasField`, and reads as zero when absent. An enum starts at zero,
    and keeps the numbers that it does not list.
    """

    package: str
    messages: Mapping[str, Mapping[str, tuple[int, str]]]
    enums: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def new(self, message: str, /, **fields: Any) -> Any:
        """A message with these fields. A dict stands for an inner message."""
        descriptor = self._pool.FindMessageTypeByName(f"{self.package}.{message}")
        return require("google.protobuf.message_factory").GetMessageClass(descriptor)(**fields)

    def read_binary(self, message: str, path: PathLike, what: str) -> Any:
        """The message in a binary file. `what` completes "is not", as in "a Caffe model"."""
        content, result = read_bytes(path), self.new(message)
        try:
            result.ParseFromString(content)
        except (require("google.protobuf.message").DecodeError, UnicodeError) as error:
            raise FileError(
                f"{path} is not {what}, or is truncated or damaged: fetch or export it again"
            ) from error
        return result

    def parse_text(self, message: str, text: str, path: PathLike, what: str) -> Any:
        """The message in a file's text. A field that is unknown, or given twice, is a fault."""
        result, text_format = self.new(message), require("google.protobuf.text_format")
        try:
            text_format.Parse(text, result)
        except text_format.ParseError as error:
            raise text_fault(path, what, text, error) from error
        except (ValueError, TypeError, OverflowError) as error:
            raise FileError(f"{path} is not {what}: {error}") from error
        return result

    @cached_property
    def _pool(self) -> Any:
        file = require("google.protobuf.descriptor_pb2").FileDescriptorProto(
            name=f"{self.package}.proto", package=self.package, syntax="proto3"
        )
        for name, members in self.enums.items():
            values = [{"name": member, "number": number} for member, number in members.items()]
            file.enum_type.add(name=name, value=values)
        for name, fields in self.messages.items():
            message = file.message_type.add(name=name)
            for key, (number, kind) in fields.items():
                self._declare(message, key, number, kind)
        # A pool of its own, since the format's framework may have filled the default one.
        pool = require("google.protobuf.descriptor_pool").DescriptorPool()
        pool.Add(file)
        return pool

    def _declare(self, message: Any, name: str, number: int, kind: str) -> None:
        element = kind.rstrip("[]{}")
        if kind.endswith("{}"):
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            self._set_type(entry.field.add(name="key", number=1), "string")
            self._set_type(entry.field.add(name="value", number=2), element)
            element = f"{message.name}.{entry.name}"
        declared = message.field.add(name=name, number=number)
        self._set_type(declared, element)
        if kind.endswith(("[]", "{}")):
            declared.label = declared.LABEL_REPEATED
        else:
            declared.proto3_optional, declared.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{name}")

    def _set_type(self, declared: Any, kind: str) -> None:
        declared.label = declared.LABEL_OPTIONAL
        if kind.islower():
            declared.type = declared.Type.Value(f"TYPE_{kind.upper()}")
        else:
            declared.type = declared.TYPE_ENUM if kind in self.enums else declared.TYPE_MESSAGE
            declared.type_name = f".{self.package}.{kind}"
