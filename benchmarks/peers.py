"""What a notebook would do with each library. Each returns a function that scores a block."""

import catboost
import lightgbm
import numpy as np
import optuna
import xgboost

from rankloop.core.data import query_of_rows

PATIENCE = 50


def lightgbm_defaults(train, valid, seed):
    model = lightgbm.LGBMRanker(random_state=seed, verbose=-1, n_jobs=0)
    return model.fit(train.features, train.labels, group=train.sizes).booster_.predict


def lightgbm_defaults_on_both(train, valid, seed):
    model = lightgbm.LGBMRanker(random_state=seed, verbose=-1, n_jobs=0)
    features, labels, sizes = (
        np.concatenate((getattr(train, part), getattr(valid, part)))
        for part in ("features", "labels", "sizes")
    )
    return model.fit(features, labels, group=sizes).booster_.predict


def lightgbm_stopped(train, valid, seed):
    return _stopped(train, valid, {"seed": seed}).predict


def lightgbm_optuna(train, valid, seed):
    models = []

    def objective(trial):
        params = {
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 4, 64, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 5, 100, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.3, 1),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.001, 30, log=True),
        }
        models.append(_stopped(train, valid, params | {"bagging_freq": 1, "seed": seed}))
        return models[-1].best_score["valid_0"]["ndcg@10"]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=20)
    return models[study.best_trial.number].predict


def yetirank(train, valid, seed):
    model = catboost.CatBoostRanker(
        loss_function="YetiRank",
        iterations=500,
        eval_metric="NDCG:top=10",
        early_stopping_rounds=PATIENCE,
        random_seed=seed,
        logging_level="Silent",
        allow_writing_files=False,
    )
    pools = [
        catboost.Pool(part.features, part.labels, group_id=query_of_rows(part.offsets))
        for part in (train, valid)
    ]
    return model.fit(pools[0], eval_set=pools[1]).predict


def xgboost_stopped(train, valid, seed):
    model = xgboost.XGBRanker(
        n_estimators=1000,
        learning_rate=0.1,
        eval_metric="ndcg@10",
        early_stopping_rounds=PATIENCE,
        random_state=seed,
    )
    model.fit(
        _finite(train.features),
        train.labels,
        group=train.sizes,
        eval_set=[(_finite(valid.features), valid.labels)],
        eval_group=[valid.sizes],
        verbose=False,
    )
    return lambda block: model.predict(_finite(block))


def _finite(block):
    """XGBoost refuses infinities."""
    return block.clip(-1e38, 1e38)


def _stopped(train, valid, params):
    training, validation = (
        lightgbm.Dataset(part.features, part.labels, group=part.sizes) for part in (train, valid)
    )
    return lightgbm.train(
        {"objective": "lambdarank", "eval_at": [10], "verbosity": -1} | params,
        training,
        1000,
        valid_sets=[validation.set_reference(training)],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
