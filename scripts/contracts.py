"""The import contract that import-linter lacks. pyproject.toml says where it applies."""

import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

STANDARD = sys.stdlib_module_names | {"annotationlib"}  # which is new in Python 3.14


class StandardLibrary(Contract):
    """Nothing that `modules` import, however indirectly, comes from another distribution."""

    modules = fields.ListField(subfield=fields.StringField())
    adapters = fields.StringField()
    frameworks = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        reached = set()
        for name in self.modules:
            reached |= {name, *graph.find_descendants(name)}
            reached |= graph.find_upstream_modules(name, as_package=True)
        foreign = [
            f"{importer} imports {imported}"
            for importer in sorted(reached)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if not self._may_import(importer, imported.partition(".")[0])
        ]
        return ContractCheck(kept=not foreign, metadata={"foreign": foreign})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["foreign"]:
            output.print_error(line)

    def _may_import(self, importer: str, package: str) -> bool:
        if package == "agentwatch" or package in STANDARD:
            return True
        return importer.startswith(self.adapters + ".") and package in self.frameworks
