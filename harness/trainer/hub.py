"""A quick look at whether the Hugging Face hub can supply a file."""

import threading

PATIENCE_S = 5.0


def can_fetch(repo: str, filename: str, repo_type: str = "model") -> bool:
    """Whether the file is in the local cache, or the hub offers it within a few seconds."""
    import huggingface_hub as hub

    offered = threading.Event()

    def ask() -> None:
        try:
            if not isinstance(hub.try_to_load_from_cache(repo, filename, repo_type=repo_type), str):
                url = hub.hf_hub_url(repo, filename, repo_type=repo_type)
                hub.get_hf_file_metadata(url, timeout=PATIENCE_S)
        except Exception:  # offline, refused, gated or misspelt: the answer is no
            return
        offered.set()

    # The client's timeout covers neither name lookup nor its retries, so a thread bounds the wait.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(PATIENCE_S)
    return offered.is_set()
