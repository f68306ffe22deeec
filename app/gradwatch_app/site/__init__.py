"""The static site: the dashboard's pages as files, with a search, a sitemap and a feed."""
