from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401
