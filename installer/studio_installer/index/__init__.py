"""Where packages come from: settings, HTTP, downloads, the store and the catalog."""
