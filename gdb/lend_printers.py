"""Shows lend's Pool, KeyedPool, Lease, Result and PoolError in gdb: source lend_printers.py

The printers only read memory, so they work on a core file too.
"""

import re

import gdb
import gdb.printing
import gdb.types


def first_member(value, is_wanted):
    """Searches a standard library's object, whose members have other names in each library."""
    kind = value.type.strip_typedefs()
    if is_wanted(kind):
        return value
    if kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        for field in kind.fields():
            is_static = not hasattr(field, "bitpos")
            found = None if is_static else first_member(value[field], is_wanted)
            if found is not None:
                return found
    return None


def target_of(shared_ptr):
    """A pointer, which may be null."""
    return first_member(shared_ptr, lambda kind: kind.code == gdb.TYPE_CODE_PTR)


def template_argument(value, index):
    return gdb.types.get_basic_type(value.type).template_argument(index).strip_typedefs()


def enumerator(value):
    return str(value).rpartition("::")[2]


STAGES = ("all", "opening", "checking", "resetting", "closing")


class PoolPrinter:
    def __init__(self, value):
        self.title = gdb.types.get_basic_type(value.type).tag.partition("<")[0]
        self.state = target_of(value["share_"]["state"]).dereference()

    def to_string(self):
        def count(name):
            return int(self.state["slots"][name + "_"] if name in STAGES else self.state[name])

        servicing = count("checking") + count("resetting") + count("closing")
        lent = count("all") - count("opening") - count("idle") - servicing
        parts = [f"{lent} of {count('maximum')} lent", f"{count('idle')} idle"]
        if count("opening"):
            parts.append(f"{count('opening')} opening")
        if servicing:
            parts.append(f"{servicing} being checked, reset or closed")
        parts.append(f"{count('waiting')} waiting")
        if self.state["stopped"]:
            parts.append("stopped")
        elif self.state["is_draining"]:
            parts.append("draining")
        name = self.state["name"].format_string()
        return (self.title if name == '""' else f"{self.title} {name}") + ": " + ", ".join(parts)


class LeasePrinter:
    def __init__(self, value):
        self.value = value
        self.slot = value["slot_"]

    def to_string(self):
        if not self.slot:
            return "lend::Lease (ended or moved from)"
        place = self.slot["lease"]["place"]
        file = place["file"].string(errors="replace") if place["file"] else ""
        return f"lend::Lease of resource {self.value['id_']}, taken at {file}:{place['line']}"

    def children(self):
        if not self.slot:
            return
        # The resource lies first in an optional, which ends the object that the slot is a base of.
        # One that cannot be moved is behind a unique_ptr there.
        box = self.slot.cast(self.slot.dynamic_type)["resource"]
        pointer = template_argument(self.value, 0).pointer()
        if re.match(r"std::(\w+::)?unique_ptr<", str(box.type.strip_typedefs())):
            yield "resource", box.address.cast(pointer.pointer()).dereference().dereference()
        else:
            yield "resource", box.address.cast(pointer).dereference()


class ResultPrinter:
    def __init__(self, value):
        self.value = value

    def to_string(self):
        return "lend::Result" if self.has_child() else "lend::Result (success)"

    def has_child(self):
        return not self.value["ok_"] or template_argument(self.value, 0).code != gdb.TYPE_CODE_VOID

    def children(self):
        if self.has_child():
            name = "value" if self.value["ok_"] else "error"
            yield name, self.value[name + "_"]


class PoolErrorPrinter:
    def __init__(self, value):
        self.value = value
        self.fault = target_of(value["fault_"])

    def to_string(self):
        return f"lend::PoolError {enumerator(self.value['kind_'])}"

    def children(self):
        if not self.fault:
            return
        yield "message", self.fault["text"]
        failure = target_of(self.fault["failure"])
        if failure:
            yield "failure", failure.cast(template_argument(self.value, 0).pointer()).dereference()


printers = gdb.printing.RegexpCollectionPrettyPrinter("lend")
printers.add_printer("Pool", r"^lend::(Keyed)?Pool<(?!.*>::Lender<).*>$", PoolPrinter)  # not its nested type
printers.add_printer("Lease", r"^lend::Lease<.*>$", LeasePrinter)
printers.add_printer("Result", r"^lend::Result<.*>$", ResultPrinter)
printers.add_printer("PoolError", r"^lend::PoolError<.*>$", PoolErrorPrinter)
gdb.printing.register_pretty_printer(gdb.current_objfile(), printers, replace=True)
