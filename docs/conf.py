"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`."""

from importlib import metadata

project = "ordcheck"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "py:obj"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"{project} {release}"
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {"**": []}
html_theme_options = {"header_links_before_dropdown": 6, "navbar_align": "left"}
