"""Serves moto's S3 on an address, for the one pair of keys that the environment gives.

moto checks keys, signatures and conditional puts itself. This file adds the rules of S3 that it lacks.
"""

import json
import os
import sys
from io import BytesIO
from threading import Lock
from urllib.parse import parse_qsl, quote, urlencode

from flask import Request, Response, request
from moto import settings
from moto.core import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server


def require_keys(access_key: str, secret_key: str) -> None:
    iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
    iam.create_user("us-east-1", "tests")
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
    iam.put_user_policy("tests", "everything", json.dumps(policy))
    keys = iam.create_access_key("tests")
    keys.access_key_id, keys.secret_access_key = access_key, secret_key
    settings.INITIAL_NO_AUTH_ACTION_COUNT = 0


def refusal(status: int, code: str) -> Response:
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status, mimetype="application/xml")


def refuse_as_s3_does() -> Response | None:
    # moto crashes on a request that is not signed.
    if "Authorization" not in request.headers:
        return refusal(403, "AccessDenied")
    if not (upload := request.args.get("uploadId")):
        return None
    s3 = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    _, bucket, key = request.path.split("/", 2)
    # moto crashes on an upload that was aborted.
    if upload not in s3.list_multipart_uploads(bucket):
        return refusal(404, "NoSuchUpload")
    # moto ignores `If-Match` when it completes an upload.
    if request.method == "POST" and request.if_match:
        if not (present := s3.get_object(bucket, key)):
            return refusal(404, "NoSuchKey")
        if present.etag.strip('"') not in request.if_match:
            return refusal(412, "PreconditionFailed")
    return None


def main() -> None:
    host, port = sys.argv[1].split(":")
    require_keys(os.environ["ACCESS_KEY"], os.environ["SECRET_KEY"])
    app, turn = create_backend_app("s3"), Lock()
    app.before_request(refuse_as_s3_does)

    def serve(environ, start_response):
        # A signature covers the query in its standard spelling, but moto takes the query as it comes.
        query = parse_qsl(environ["QUERY_STRING"], keep_blank_values=True)
        environ["QUERY_STRING"] = urlencode(query, quote_via=quote)
        # The body is read first, so that a slow client holds up no other.
        environ["wsgi.input"] = BytesIO(Request(environ).get_data())
        # Requests take turns, since moto checks a condition and writes in two steps.
        with turn:
            return app(environ, start_response)

    make_server(host, int(port), serve, threaded=True).serve_forever()


if __name__ == "__main__":
    main()
