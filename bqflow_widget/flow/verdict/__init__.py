"""Why a flow is not finished: a pure function of its snapshot."""
