"""Access to S3, which fails now and then, refuses to copy an object over 5 GB, and can publish an interrupted upload.

Arrow reads and lists. boto3 writes, since Arrow's stream cannot abandon an upload: closing it publishes a part.
"""

import contextlib
import functools
import io
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from ordray import private_api

_ATTEMPTS = 13
"""The most attempts at one request. As the waits double, Arrow and boto3 keep trying for two to three minutes."""
_MAX_SPOOL_MEMORY = 64 << 20
_PART_BYTES = 64 << 20


class Bucket(pafs.S3FileSystem):
    """Arrow's S3 file system with more retries.

    It is rebuilt from one that `from_uri` made, since only that reads AWS_ENDPOINT_URL, and only the constructor takes
    a retry strategy.
    """

    def __init__(self, filesystem: pafs.S3FileSystem) -> None:
        self._filesystem = filesystem
        options = private_api.options_of(filesystem)
        super().__init__(**options, retry_strategy=pafs.AwsDefaultS3RetryStrategy(max_attempts=_ATTEMPTS))

    def __reduce__(self) -> tuple[type, tuple[pafs.S3FileSystem]]:
        return Bucket, (self._filesystem,)  # Arrow's pickle would drop the retries on the way to Ray's workers


class _RetryingReader(io.RawIOBase):
    """A file wrapper that retries the reads which Arrow does not.

    Arrow writes the body of a 503 into the buffer meant for the data. If the body is the longer, the read fails and
    Arrow does not retry it, under either of its retry strategies.
    """

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self.seek = file.seek  # type: ignore[method-assign]
        self.tell = file.tell  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        limit = size if size >= 0 else None
        for attempt in range(1, _ATTEMPTS):
            try:
                return self._file.read(limit)
            except OSError as error:
                if "flush response stream" not in str(error):
                    raise
                time.sleep(0.025 * 2**attempt)
        return self._file.read(limit)


def download(bucket: Bucket, path: str) -> pa.NativeFile:
    """Open an object for reading, as a seekable stream that retries failed reads."""
    return pa.PythonFile(_RetryingReader(bucket.open_input_file(path)), mode="r")


@contextlib.contextmanager
def upload(bucket: Bucket, path: str) -> Iterator[pa.NativeFile]:
    """Yield a stream that is buffered on this node and uploaded when the block ends. A failure is an OSError."""
    from boto3.exceptions import Boto3Error
    from boto3.s3.transfer import TransferConfig
    from botocore.exceptions import BotoCoreError, ClientError

    with tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY) as spool:
        yield pa.PythonFile(spool, mode="w")
        spool.seek(0)
        parts = TransferConfig(multipart_threshold=_PART_BYTES, multipart_chunksize=_PART_BYTES, max_concurrency=4)
        bucket_and_key = path.split("/", maxsplit=1)
        try:
            _client(bucket.region).upload_fileobj(spool, *bucket_and_key, Config=parts)
        except (Boto3Error, BotoCoreError, ClientError) as error:
            response = getattr(error, "response", None) or {}
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status in (400, 401, 403, 404):  # a refusal, which another attempt would meet again
                raise PermissionError(str(error)) from error
            raise ConnectionError(str(error)) from error


@functools.cache
def _client(region: str) -> Any:
    import boto3
    from botocore.config import Config

    # The `standard` mode has a quota of retries for each client, which a long outage uses up.
    retries = {"mode": "legacy", "total_max_attempts": _ATTEMPTS - 3}
    config = Config(retries=retries, request_checksum_calculation="when_required")  # some servers lack newer checksums
    return boto3.session.Session().client("s3", region_name=region, config=config)
