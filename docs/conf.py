from sphinx.util.inspect import signature, stringify_signature

project = "anyretry"
copyright = "The anyretry contributors"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "figures/*.md"]
html_theme = "furo"
html_title = "anyretry"
html_static_path = ["static"]
html_css_files = ["tables.css"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True


def sign_by_init(app, what, name, obj, options, shown, returns):
    """Show a guard's own settings, where autodoc would show those of the `__new__` it inherits."""
    if what == "class" and shown == "(*args, **kwargs)":
        own = signature(obj.__init__, bound_method=True)
        return stringify_signature(own, show_annotation=False), None
    return None


def setup(app):
    app.connect("autodoc-process-signature", sign_by_init)
