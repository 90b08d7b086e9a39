-- A run store as version 2 wrote it, with made-up figures. Never edit it: add a file for each new version.
PRAGMA application_id = 1280070467;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE profiles (
            run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, document BLOB NOT NULL);
INSERT INTO "profiles" VALUES(2,X'789CAB564ACCAB54B25288564AC94F2ECD4DCD2B518AAD05004BFA073A');
CREATE TABLE results (
            id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            test_time TEXT NOT NULL, record TEXT NOT NULL);
INSERT INTO "results" VALUES(1,1,'2026-01-02T03:04:05Z','{"model": "15M", "model_filename": "shape:15M", "backend": "cpu", "precision": "f32", "n_threads": 1, "n_prompt": 0, "n_gen": 128, "n_depth": 0, "avg_ts": 100.0, "stddev_ts": 1.0, "samples_ts": [99.0, 100.0, 101.0], "noisy": false, "gb_s": null, "limit_gb_s": null, "kernel_us": {"qkv": 1.5}, "error": null, "method": "bench", "model_size": null, "model_n_params": 15000000, "random_weights": null, "n_ctx": null, "block_threads": null, "resident": null, "compile_s": null, "load_s": null, "seconds": null, "frames_drawn": null, "longest_stall_ms": null, "cpu_info": "A processor, 4 cores", "gpu_info": null, "gpu_driver": null, "gpu_clock_mhz": null, "gpu_throttling": null, "on_battery": null, "system": "", "versions": {}, "test_time": "2026-01-02T03:04:05Z", "cut_from": null, "kernel_stddev_us": {}, "stage_bytes": {}, "gpu_power_w": null, "tok_j": null, "stddev_tok_j": null, "settings": {}, "sample_text": null, "controls": {}}');
INSERT INTO "results" VALUES(2,1,'2026-01-02T03:04:05Z','{"model": "15M", "model_filename": "shape:15M", "backend": "cuda", "precision": "f32", "n_threads": 1, "n_prompt": 0, "n_gen": 128, "n_depth": 0, "avg_ts": null, "stddev_ts": null, "samples_ts": [], "noisy": null, "gb_s": null, "limit_gb_s": null, "kernel_us": {}, "error": "It did not fit.", "method": "bench", "model_size": null, "model_n_params": 15000000, "random_weights": null, "n_ctx": null, "block_threads": null, "resident": null, "compile_s": null, "load_s": null, "seconds": null, "frames_drawn": null, "longest_stall_ms": null, "cpu_info": "A processor, 4 cores", "gpu_info": null, "gpu_driver": null, "gpu_clock_mhz": null, "gpu_throttling": null, "on_battery": null, "system": "", "versions": {}, "test_time": "2026-01-02T03:04:05Z", "cut_from": null, "kernel_stddev_us": {}, "stage_bytes": {}, "gpu_power_w": null, "tok_j": null, "stddev_tok_j": null, "settings": {}, "sample_text": null, "controls": {}}');
INSERT INTO "results" VALUES(3,2,'2026-01-02T03:04:05Z','{"model": "15M", "model_filename": "shape:15M", "backend": "cpu", "precision": "f32", "n_threads": 1, "n_prompt": 0, "n_gen": 128, "n_depth": 0, "avg_ts": 100.0, "stddev_ts": 1.0, "samples_ts": [99.0, 100.0, 101.0], "noisy": false, "gb_s": null, "limit_gb_s": null, "kernel_us": {}, "error": null, "method": "live", "model_size": null, "model_n_params": 15000000, "random_weights": null, "n_ctx": null, "block_threads": null, "resident": null, "compile_s": null, "load_s": null, "seconds": null, "frames_drawn": null, "longest_stall_ms": null, "cpu_info": "A processor, 4 cores", "gpu_info": null, "gpu_driver": null, "gpu_clock_mhz": null, "gpu_throttling": null, "on_battery": null, "system": "", "versions": {}, "test_time": "2026-01-02T03:04:05Z", "cut_from": null, "kernel_stddev_us": {}, "stage_bytes": {}, "gpu_power_w": null, "tok_j": null, "stddev_tok_j": null, "settings": {}, "sample_text": null, "controls": {}}');
CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
            kind TEXT NOT NULL, host TEXT, started_at TEXT NOT NULL, n_results INTEGER NOT NULL DEFAULT 0,
            models TEXT NOT NULL DEFAULT '', backends TEXT NOT NULL DEFAULT '',
            machine TEXT NOT NULL DEFAULT '', command TEXT NOT NULL);
INSERT INTO "runs" VALUES(1,'r4797628203064bc7','café','bench','me@box','2026-01-02T03:04:05Z',2,'15M','cpu
cuda','A processor, 4 cores','llamascope bench shape:15M');
INSERT INTO "runs" VALUES(2,'r168453c1b3644f69','','live',NULL,'2026-01-02T03:04:05Z',1,'15M','cpu','A processor, 4 cores','');
CREATE TABLE documents (
            run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, topic TEXT NOT NULL,
            document BLOB NOT NULL);
INSERT INTO "runs" VALUES(3,'r25c1a7be90d34e11','','lab',NULL,'2026-01-02T03:04:05Z',1,'matvec','mine','A processor, 4 cores','');
INSERT INTO "documents" VALUES(3,'matvec',X'789C4D50DB6A032110FD15F1A985A5D8F412BB50E87F6443303A4924EB58464D365DF2EF75A40BF569CEC573989965880E642F2415949D9036A2F3D9474C959C65F23FC0D3669614AF3CE9661A4B680E7DDF569C7271B79DF3474899B3D4F3EAE5F5ED7DAD3FCCDE3A3870B033D9B0C67330F6E4B1D5EEE3D454B878CB84BA735E2C64975E34A13903FFA8E2D9A363FC7D6394616A95B5459C8110C687587227AEE08FA79C3A313DF6038AFA2ABDE9B7E27391C4979806946D81BFDD6ADBC5903798FF17F20D18EBA128E5D69AB9C2F6D5936AC72002CB3F32156871078A6197816A821917E11716FC6E9E');
CREATE INDEX results_of_run ON results (run_id);
CREATE INDEX results_by_time ON results (test_time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',3);
COMMIT;
