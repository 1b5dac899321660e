BEGIN TRANSACTION;
CREATE TABLE converge_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT converge_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "converge_version" VALUES('0003');
CREATE TABLE details (
	id VARCHAR(32) NOT NULL, 
	environment VARCHAR(64) NOT NULL, 
	record TEXT NOT NULL, 
	history BLOB NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(id) REFERENCES runs (id), 
	FOREIGN KEY(environment) REFERENCES environments (digest)
);
INSERT INTO "details" VALUES('c53ffc246024c097a911256323291c9f','fa5d5392a7fa211410adf6fb5654e4789c109be184416e370288b538a42c6ea1','{"format_version": 1, "id": "c53ffc246024c097a911256323291c9f", "recipe": "mine", "status": "pass", "checks": [{"check": "mean(data[\"reward\"], last=3) > 0.9", "status": "pass", "value": 0.9253815776004957, "margin": 0.02538157760049564, "message": "", "readings": [{"metric": "reward", "first_step": 8, "last_step": 10, "points": 3}], "advisory": false, "baseline": [], "parted_at": null, "decided_on": null, "other_look": null}, {"check": "not_below_baseline(data[\"reward\"])", "status": "pass", "value": 0.935106465816068, "margin": 0.016527679092433238, "message": "At step 10: 0.9351, where 3 baseline runs had 0.9311 to 0.9391 (+0.0 deviations, p = 0.5). The smallest detectable shift is 0.022.", "readings": [{"metric": "reward", "first_step": 1, "last_step": 10, "points": 10}], "advisory": false, "baseline": [{"first_step": 10, "last_step": 10, "values": [0.935106465816068], "runs": 3, "low": 0.931106, "high": 0.939106, "deviations": 0.00011645401704063463, "p_value": 0.5000356566149402, "detectable_shift": 0.022252618085587112, "log": false}, {"first_step": 3, "last_step": 10, "values": [0.8708525073329484], "runs": 3, "low": 0.8668525, "high": 0.8748525, "deviations": 1.8332370621543231e-06, "p_value": 0.5000005613119225, "detectable_shift": 0.020969506194115667, "log": false}, {"first_step": 1, "last_step": 4, "values": [0.7103257839464318], "runs": 3, "low": 0.70632575, "high": 0.71432575, "deviations": 8.486607944169215e-06, "p_value": 0.5000025984823888, "detectable_shift": 0.027294314276726864, "log": false}], "parted_at": null, "decided_on": [10, 10], "other_look": null}], "problems": [], "notes": [], "false_alarm": 0.01, "seed": 125194637, "overrides": [], "reproduce": "converge run mine --seed 125194637", "run_dir": "/tmp/project/.converge/runs/mine/20261230-055729-seed125194637-de7d23", "whole": true, "attempt": 0, "judged_with": [], "fingerprint": "843130f1919c2b9e", "trigger": "nightly", "hardware": "cpu", "commit": null, "branch": null, "edits": null, "untracked": [], "committed": null, "origin": null, "started": "2026-12-30T05:57:33.217912Z", "seconds": 0.3301496270005373, "gpu_hours": 0.0, "log_tail": ["trained"], "sketch": {"curves": {"reward": {"steps": "AACAPwAAIEE=", "values": "bu8WPxqDLz8WuEE/BzVPPwgzWT8MmmA/6BVmP+olaj9fKG0/I2NvPw=="}}, "bands": {"reward": {"runs": 3, "steps": "AACAPwAAIEE=", "low": "S+kVP/J8Lj/usUA/5C5OP+QsWD/uk18/xw9lP8UfaT82Imw/9lxuPw==", "high": "lPUXPzuJMD84vkI/LjtQPy45Wj84oGE/ERxnPw4saz9/Lm4/QGlwPw=="}}, "final_steps": {"reward": 10}, "marks": {"mean(data[\"reward\"], last=3) > 0.9": [{"metric": "reward", "first": 8, "last": 10, "level": 0.9253815776004957, "thresholds": [0.9]}], "not_below_baseline(data[\"reward\"])": [{"metric": "reward", "first": 10, "last": 10, "level": 0.935106465816068, "thresholds": [0.9185787867236348]}]}, "step_times": {}}, "links": {}, "cause": null, "infrastructure": false, "quarantine": null, "explanation": null, "night": "a82ec1936eb1", "ran_on": "AMD EPYC", "peak_memory": 13479936, "comparison": null, "verification": null, "own": {"problems": [], "results": [], "reader_notes": [], "notes": [], "control_dirs": {}}}',X'789C4D914B6A03410C44AF62661D82FE52E53686641708D88B2C8CEF9E9A691867D30BBD56ABFAE9B1DDBE7EAFB7CFEDE3F2D894A7BCE7202133A88486EADB65B303D46422741469986A023F4067B5A6B6A8A14582200E3082101B1EE18301412E10131E50C0B22759AF55EFF694CCE4789363442F0022E5D5D92FEC0FCD5167C20A15734F86F2BD010B5839DAC2CB192BF75FA82CE2A95251395A52F324F9FEB9DFFF19E0832150150FE1449C065C23847D23C1CFBA9F0638C7F8276A6931D0DCA9402189561E592AAA7E3AA0B1AC9411E9307D3950B30A4450BD34DCEA94C07EB3312E65BF21E85303633A83765530591D3DCB83B4971837E4C5708197073A18BA706ED4E18A7A3EFF00A4B86859');
CREATE TABLE environments (
	digest VARCHAR(64) NOT NULL, 
	packages TEXT NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "environments" VALUES('fa5d5392a7fa211410adf6fb5654e4789c109be184416e370288b538a42c6ea1','{"absl-py": "2.5.1", "accelerate": "1.16.0", "aiohappyeyeballs": "2.7.1", "aiohttp": "3.14.5", "aiohttp-cors": "0.8.1", "aiosignal": "1.4.0", "alembic": "1.20.1", "annotated-doc": "0.0.7", "annotated-types": "0.9.0", "anyio": "4.16.0", "anysqlite": "0.0.5", "ast-serialize": "0.13.1", "attrs": "26.1.0", "blinker": "1.9.0", "build": "1.6.1", "cachetools": "8.0.5", "certifi": "2026.10.19.post1", "cffi": "2.1.1", "charset-normalizer": "3.5.3", "click": "8.5.1", "cloudpickle": "3.1.3", "colorful": "0.5.8", "convergence-harness": "0.1.0", "cryptography": "51.0.1", "cwevals": "0.0.1b3", "databricks-sdk": "0.180.0", "datasets": "5.2.0", "dill": "0.4.1", "distlib": "0.4.5", "distro": "1.9.0", "execnet": "2.1.2", "fastapi": "0.170.1", "filelock": "4.7.0", "flask": "3.1.3", "flask-cors": "6.0.5", "frozenlist": "1.8.0", "fsspec": "2026.9.0", "ghp-import": "2.1.0", "gitdb": "4.0.12", "githubkit": "0.16.1", "githubkit-schemas": "26.10.21", "githubkit-schemas-2026-03-10": "26.10.21", "gitpython": "3.2.1", "google-api-core": "2.46.2", "google-auth": "2.63.7", "google-crc32c": "1.9.1", "googleapis-common-protos": "1.76.0", "greenlet": "3.5.6", "grimp": "3.21", "grpcio": "1.86.1", "h11": "0.16.0", "hatchling": "1.33.0", "hf-xet": "1.8.2", "hishel": "1.4.0", "httpcore": "1.0.9", "httpcore2": "2.18.4", "httpx": "0.29.0", "httpx2": "2.18.4", "huggingface-hub": "2.8.0", "hypothesis": "6.179.0", "idna": "3.22", "import-linter": "2.18", "iniconfig": "2.3.1", "itsdangerous": "2.2.0", "jinja2": "3.1.6", "jsonschema": "4.26.0", "jsonschema-specifications": "2025.9.1", "kernels": "0.19.3", "librt": "0.17.0", "mako": "1.4.3", "markdown": "3.11.5", "markdown-it-py": "4.4.0", "markupsafe": "3.0.4", "mdurl": "0.1.2", "mergedeep": "1.3.4", "mkdocs": "1.6.1", "mkdocs-get-deps": "0.2.2", "mlflow-skinny": "3.19.0", "mpmath": "1.3.0", "msgpack": "1.2.4", "multidict": "7.3.0", "multiprocess": "0.70.19", "mypy": "2.5.0", "mypy-extensions": "1.2.0", "narwhals": "2.31.0", "networkx": "3.6.1", "numpy": "2.4.6", "opencensus": "0.11.4", "opencensus-context": "0.1.3", "opentelemetry-api": "1.46.2", "opentelemetry-exporter-otlp-proto-common": "1.46.2", "opentelemetry-exporter-prometheus": "0.67b1", "opentelemetry-proto": "1.46.2", "opentelemetry-sdk": "1.46.2", "opentelemetry-semantic-conventions": "0.67b2", "packaging": "26.4", "pandas": "3.1.2", "pandas-stubs": "3.1.2.261202", "pathspec": "1.1.1", "pillow": "13.0.0", "pip": "23.2.1", "platformdirs": "4.16.0", "playwright": "1.66.1", "plotille": "6.0.5", "plotly": "7.3.0", "pluggy": "1.7.0", "prometheus-client": "0.27.0", "propcache": "0.5.4", "proto-plus": "1.29.0", "protobuf": "7.37.1", "psutil": "7.2.2", "psycopg": "3.3.11", "psycopg-binary": "3.3.11", "py-spy": "0.4.4", "pyarrow": "27.0.0", "pyasn1": "0.6.5", "pyasn1-modules": "0.4.2", "pycparser": "3.12", "pydantic": "2.14.4", "pydantic-core": "2.50.5", "pygments": "2.21.1", "pyproject-hooks": "1.3.3", "pytest": "9.2.0", "pytest-xdist": "3.9.0", "python": "3.11.7", "python-dateutil": "4.0.0", "python-discovery": "1.9.16", "python-dotenv": "1.2.5", "python-multipart": "0.0.37", "pyyaml": "6.0.5", "pyyaml-env-tag": "1.1", "ray": "2.61.0", "referencing": "0.37.0", "regex": "2026.12.31", "requests": "2.34.2", "rich": "15.0.0", "rpds-py": "2026.9.1", "ruamel-yaml": "0.19.1", "ruff": "0.17.8", "safetensors": "0.8.0", "scipy": "1.17.1", "setuptools": "84.2.1", "shellingham": "1.5.4", "six": "1.17.0", "smart-open": "10.1.0", "smmap": "5.0.3", "sniffio": "1.3.1", "sortedcontainers": "2.4.0", "sqlalchemy": "2.1.10", "sqlparse": "0.6.1", "starlette": "1.11.2", "sympy": "1.14.0", "tensorboard": "2.22.0", "tensorboard-data-server": "0.7.2", "tensorboardx": "2.6.5", "tokenizers": "0.23.3", "tomlkit": "0.15.3", "torch": "2.13.0+cpu", "tqdm": "4.70.2", "transformers": "5.27.1", "tree-sitter": "0.27.0", "tree-sitter-bash": "0.25.1", "trl": "1.20.0", "trove-classifiers": "2026.9.21.13", "truststore": "0.10.5", "typer": "0.30.3", "types-psutil": "7.2.2.20261223", "types-pyyaml": "6.0.12.20261226", "typing-extensions": "4.16.0", "typing-inspection": "0.4.5", "tzdata": "2026.6", "urllib3": "2.8.1", "uv": "0.13.15", "uvicorn": "0.58.0", "virtualenv": "21.19.0", "wandb": "0.32.0", "watchdog": "7.1.1", "werkzeug": "3.1.9", "wrapt": "2.5.2", "xxhash": "4.1.0", "yarl": "1.25.1"}');
CREATE TABLE leases (
	name VARCHAR(32) NOT NULL, 
	holder VARCHAR(32) NOT NULL, 
	until DATETIME NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE nights (
	id VARCHAR(64) NOT NULL, 
	suite TEXT NOT NULL, 
	started DATETIME NOT NULL, 
	branch TEXT, 
	"commit" VARCHAR(64), 
	planned TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "nights" VALUES('a82ec1936eb1','nightly','2026-12-30 05:57:30.211632',NULL,NULL,'{"mine": "cpu"}');
CREATE TABLE notices (
	first_red VARCHAR(32) NOT NULL, 
	channel VARCHAR(200) NOT NULL, 
	recipe VARCHAR(200) NOT NULL, 
	issue INTEGER, 
	PRIMARY KEY (first_red, channel)
);
CREATE TABLE runs (
	id VARCHAR(32) NOT NULL, 
	recipe VARCHAR(200) NOT NULL, 
	started DATETIME NOT NULL, 
	status VARCHAR(16) NOT NULL, 
	seed INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	whole BOOLEAN NOT NULL, 
	overridden BOOLEAN NOT NULL, 
	fingerprint VARCHAR(64) NOT NULL, 
	"trigger" VARCHAR(16) NOT NULL, 
	hardware VARCHAR(60), 
	"commit" VARCHAR(64), 
	branch TEXT, 
	edits VARCHAR(64), 
	seconds FLOAT NOT NULL, 
	gpu_hours FLOAT NOT NULL, 
	distrusted TEXT, night VARCHAR(64), origin VARCHAR(16), untracked TEXT, committed DATETIME, blame VARCHAR(32), 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('c53ffc246024c097a911256323291c9f','mine','2026-12-30 05:57:33.217912','pass',125194637,0,1,0,'843130f1919c2b9e','nightly','cpu',NULL,NULL,NULL,3.30149627000537293497e-01,0.0,NULL,'a82ec1936eb1',NULL,NULL,NULL,NULL);
CREATE INDEX runs_by_recipe ON runs (recipe, started);
CREATE INDEX runs_by_time ON runs (started);
COMMIT;
