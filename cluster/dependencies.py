"""What a cluster's workers need from this machine: code, and credentials."""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..core.errors import UserError
from ..plugins.loading import sources_of

_PACKAGE = Path(__file__).resolve().parents[1]
_CREDENTIALS = (
    "HF_TOKEN", "HF_ENDPOINT", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID",
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_EC2_METADATA_DISABLED",
)  # fmt: skip
_NOT_CODE = shutil.ignore_patterns("__pycache__", ".*")


@dataclass(frozen=True)
class RuntimeDependencies:
    classes: tuple[str, ...] = ()
    """The `module:Class` names in a job."""
    variables: tuple[str, ...] = ()
    """Further environment variables that hold its credentials."""

    def credentials(self) -> dict[str, str]:
        """Returns the keys that workers need. They travel as arguments: Ray logs a runtime environment."""
        from huggingface_hub import get_token

        found = {name: os.environ.get(name) for name in (*_CREDENTIALS, *self.variables)}
        return {name: value for name, value in (found | {"HF_TOKEN": get_token()}).items() if value}

    def stage_code(self, folder: Path) -> list[Path]:
        """Copy this package and the user's modules into `folder`, from which they can then be imported."""
        package = folder / "contrast_icl"
        package.mkdir(parents=True)
        shutil.copy(_PACKAGE / "__init__.py", package)
        # In a checkout the package's root also holds tests, environments and outputs.
        for part in _PACKAGE.iterdir():
            if (part / "__init__.py").is_file() or part.name == "selectors":
                shutil.copytree(part, package / part.name, ignore=_NOT_CODE)
        for source in self._user_modules():
            if source.is_dir():
                shutil.copytree(source, folder / source.name, ignore=_NOT_CODE)
            else:
                shutil.copy(source, folder)
        return sorted(folder.iterdir())

    def _user_modules(self) -> set[Path]:
        """Finds the named modules and the user's others that they import, but for installed packages."""
        needed = set[str]()
        for name in self.classes:
            with suppress(UserError):  # The job's own checks say so, where it runs.
                needed |= {name.partition(":")[0], *sources_of(name)}
        imported = {path for module in needed if (path := _location(module))}
        imported = {path for path in imported if path.parent.name not in ("site-packages", "dist-packages")}
        # A loaded neighbour may have been imported by a computed name, which no source shows.
        named = {_location(name.partition(":")[0]) for name in self.classes}
        roots = {path.parent for path in imported & named if path}
        loaded = {_location(name) for name in list(sys.modules) if "." not in name} if roots else set()
        return imported | {path for path in loaded if path and path.parent in roots}


def _location(module: str) -> Path | None:
    """The file or folder of a module's top-level package."""
    top = module.partition(".")[0]
    if top in ("__main__", "contrast_icl"):
        return None
    try:
        spec = find_spec(top)
    except ValueError:
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).resolve()
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None
