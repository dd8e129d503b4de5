from tests.support.sites import bull_site, bunqueue_site, every_site, site  # noqa: F401
