BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'textprep');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MINIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'textprep','{"version": 1, "settings": {"batch_size": null, "max_tokens": null, "accumulation_steps": 1, "num_epochs": 1, "max_steps": null, "schedule": "linear", "warmup": 0.1, "weight_decay": 0.01, "adam_beta1": 0.9, "adam_beta2": 0.98, "adam_epsilon": 1e-06, "clip_norm": 1.0, "freeze_layers": 0, "dropout": 0.0, "class_weights": null, "metric": "loss", "eval_steps": null, "patience": null, "target_score": null, "time_limit": null, "loss_scale": 65536.0, "loss_scale_interval": 2000, "loss_scale_growth": 2.0, "loss_scale_backoff": 0.5, "precision": "auto", "tf32": true, "model": "@FOLDER@/finished/model", "max_length": 16, "keep": null, "the space": {"learning_rate": {"choices": [0.0001, 0.0003, 0.001]}}, "the list of labels": ["bad", "good"], "sampler": "grid", "score": "loss", "direction": "minimize"}, "seed": 0, "data": "59bb1c6b405c2e52d8c74625c72d8979826b6ed8f5b59aead7b995d61835fec4"}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_intermediate_values" VALUES(1,1,1,6.94693148136138916015e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,2,1,6.9522025187810265745e-01,'FINITE');
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,1,'learning_rate',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.0001, 0.0003, 0.001]}}');
INSERT INTO "trial_params" VALUES(2,2,'learning_rate',2.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.0001, 0.0003, 0.001]}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'textprep_heartbeat','{"worker": "3e8a1ac93d6f47839612c26ff768eb9a", "time": 1798214226.373445}');
INSERT INTO "trial_user_attributes" VALUES(2,1,'textprep','{"number": 0, "params": {"learning_rate": 0.0001}, "status": "complete", "score": 0.6946931481361389, "scores": {"loss": 0.6946931481361389, "accuracy": 0.5, "macro_f1": 0.3333333333333333, "matthews": 0.0}, "step": 4, "total_steps": 4, "best_step": 4, "seconds": 0.42361690999996426, "reason": null, "traceback": null, "evaluations": [[4, 0.6946931481361389]], "losses": [[4, 0.6942481912415603]], "device": "cpu", "place": "host:@FOLDER@/search"}');
INSERT INTO "trial_user_attributes" VALUES(3,2,'textprep_heartbeat','{"worker": "3e8a1ac93d6f47839612c26ff768eb9a", "time": 1798214232.3432329}');
INSERT INTO "trial_user_attributes" VALUES(4,2,'textprep','{"number": 1, "params": {"learning_rate": 0.001}, "status": "complete", "score": 0.6952202518781027, "scores": {"loss": 0.6952202518781027, "accuracy": 0.5, "macro_f1": 0.3333333333333333, "matthews": 0.0}, "step": 4, "total_steps": 4, "best_step": 4, "seconds": 0.2043010460000687, "reason": null, "traceback": null, "evaluations": [[4, 0.6952202518781027]], "losses": [[4, 0.6973568324385018]], "device": "cpu", "place": "host:@FOLDER@/search"}');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,6.94693148136138916015e-01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,6.9522025187810265745e-01,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2026-12-25 15:57:06.353981','2026-12-25 15:57:12.296168');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2026-12-25 15:57:12.332358','2026-12-25 15:57:12.622068');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
