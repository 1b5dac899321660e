"""The /rerun-test bot: a pull request's comment in, a plan out, and later a reply."""
