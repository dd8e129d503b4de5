from tests.support.investigations import kernel  # noqa: F401
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401
