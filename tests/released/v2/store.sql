BEGIN TRANSACTION;
CREATE TABLE converge_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT converge_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "converge_version" VALUES('0002');
CREATE TABLE details (
	id VARCHAR(32) NOT NULL, 
	environment VARCHAR(64) NOT NULL, 
	record TEXT NOT NULL, 
	history BLOB NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(id) REFERENCES runs (id), 
	FOREIGN KEY(environment) REFERENCES environments (digest)
);
INSERT INTO "details" VALUES('2bea467c81421c27afaa3ebd5616685f','16ab2e6ed12e9b8bc6c7f4450956e920d61ed5c70d2bc6e7b1208a1781c2cbca','{"format_version": 1, "id": "2bea467c81421c27afaa3ebd5616685f", "recipe": "mine", "status": "pass", "checks": [{"check": "mean(data[\"reward\"], last=3) > 0.9", "status": "pass", "value": 0.9273815776004957, "margin": 0.027381577600495643, "message": "", "readings": [{"metric": "reward", "first_step": 8, "last_step": 10, "points": 3}], "advisory": false, "baseline": [], "parted_at": null, "decided_on": null}, {"check": "not_below_baseline(data[\"reward\"])", "status": "pass", "value": 0.937106465816068, "margin": 0.01852767909243324, "message": "At step 10: 0.9371, where 3 baseline runs had 0.9311 to 0.9391 (+0.5 deviations, p = 0.65). The smallest detectable shift is 0.022.", "readings": [{"metric": "reward", "first_step": 1, "last_step": 10, "points": 10}], "advisory": false, "baseline": [{"first_step": 10, "last_step": 10, "values": [0.937106465816068], "runs": 3, "low": 0.931106, "high": 0.939106, "deviations": 0.5001164540170406, "p_value": 0.6464161818900369, "detectable_shift": 0.022252618085587112, "log": false}, {"first_step": 3, "last_step": 10, "values": [0.8728525073329484], "runs": 3, "low": 0.8668525, "high": 0.8748525, "deviations": 0.5000018332370622, "p_value": 0.6463855016546016, "detectable_shift": 0.020969506194115667, "log": false}, {"first_step": 1, "last_step": 4, "values": [0.7123257839464316], "runs": 3, "low": 0.70632575, "high": 0.71432575, "deviations": 0.5000084866079164, "p_value": 0.6463872825939035, "detectable_shift": 0.027294314276726864, "log": false}], "parted_at": null, "decided_on": [10, 10]}], "problems": [], "notes": [], "false_alarm": 0.01, "seed": 1, "overrides": [], "reproduce": "converge run mine --seed 1", "run_dir": "/project/.converge/runs/mine/20261229-172621-seed1-ae02a4", "whole": true, "attempt": 0, "judged_with": [], "fingerprint": "843130f1919c2b9e", "trigger": "nightly", "hardware": "cpu", "commit": null, "branch": null, "edits": null, "started": "2026-12-29T17:26:22.121661Z", "seconds": 0.11885921999964921, "gpu_hours": 0.0, "log_tail": ["trained"], "sketch": {"curves": {"reward": {"steps": "AACAPwAAIEE=", "values": "gHIXPywGMD8oO0I/GrhPPxq2WT8eHWE/+5hmP/yoaj9xq20/NuZvPw=="}}, "bands": {"reward": {"runs": 3, "steps": "AACAPwAAIEE=", "low": "S+kVP/J8Lj/usUA/5C5OP+QsWD/uk18/xw9lP8UfaT82Imw/9lxuPw==", "high": "lPUXPzuJMD84vkI/LjtQPy45Wj84oGE/ERxnPw4saz9/Lm4/QGlwPw=="}}, "final_steps": {"reward": 10}, "marks": {"mean(data[\"reward\"], last=3) > 0.9": [{"metric": "reward", "first": 8, "last": 10, "level": 0.9273815776004957, "thresholds": [0.9]}], "not_below_baseline(data[\"reward\"])": [{"metric": "reward", "first": 10, "last": 10, "level": 0.937106465816068, "thresholds": [0.9185787867236348]}]}, "step_times": {}}, "links": {}, "cause": null, "infrastructure": false, "quarantine": null, "explanation": null, "night": null, "ran_on": "AMD EPYC", "comparison": null, "own": {"problems": [], "results": [], "reader_notes": [], "notes": [], "control_dirs": {}}}',X'789C4D91CB4A04410C457F65E8B5486EDEF16F04DD09C2CCC2C530FFEE9D2A68DD34D539492539753FAE9F3FEFD78FE3ED723FC0AFBCC62046BA277972E0E572E802D915E3684CE87416812D50D1854009744AC4097C81065CB4C7C5ADA787203608467C30A3511D8CE78ED7584844B0BDCA6A510B8C481598DAC584E745BDE3C874889A0587B267C16CA06D53EA96C6B1E2B90564132B487A462325FB41F2F57DBBFD33E0D22E0388F1146BEC6DC0A02EAC6B712E6B761A5087B637B594E84CFE2940770C1BC64442003B1DC0190A696EE6CA9F3E2D80ABFBB853BE5088E6A941284C9BD95066C8D429429A0A7A8A3A385BAE9A6D428A7B6A455A723C9F3F134C6BFA36BEA98DF1591F8F5F621568C7');
CREATE TABLE environments (
	digest VARCHAR(64) NOT NULL, 
	packages TEXT NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "environments" VALUES('16ab2e6ed12e9b8bc6c7f4450956e920d61ed5c70d2bc6e7b1208a1781c2cbca','{"numpy": "2.4.6"}');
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
	distrusted TEXT, night VARCHAR(64), 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('2bea467c81421c27afaa3ebd5616685f','mine','2026-12-29 17:26:22.121661','pass',1,0,1,0,'843130f1919c2b9e','nightly','cpu',NULL,NULL,NULL,1.18859219999649212695e-01,0.0,NULL,NULL);
CREATE INDEX runs_by_recipe ON runs (recipe, started);
CREATE INDEX runs_by_time ON runs (started);
COMMIT;
