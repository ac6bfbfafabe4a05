"""A sweep's folder as optuna-dashboard and TensorBoard's HParams tab serve it to their pages."""

import json

import optuna_dashboard
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client


class OptunaDashboard:
    def __init__(self, output):
        self._client = Client(optuna_dashboard.wsgi(JournalStorage(JournalFileBackend(f"{output}/optuna.log"))))

    def studies(self):
        """By name. Each has `directions`, `trials` and `best_trials`."""
        listed = self._client.get("/api/studies").json["study_summaries"]
        return {study["study_name"]: self._client.get(f"/api/studies/{study['study_id']}").json for study in listed}


def params(optuna_trial):
    return {param["name"]: param["param_external_value"] for param in optuna_trial["params"]}


def hparams_table(logdir):
    """The tab's rows by each trial's name. A row has only the columns that the tab shows."""
    events = EventMultiplexer().AddRunsFromDirectory(str(logdir)).Reload()
    routes = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, str(logdir)))).get_plugin_apps()

    def ask(route, request):
        return json.loads(Client(routes[route]).post(data=json.dumps(request)).data)

    columns = [column["name"] for column in ask("/experiment", {})["hparamInfos"]]
    request = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE"], "sliceSize": 10_000}
    table = {}
    for group in ask("/session_groups", request)["sessionGroups"]:
        settings = {name: value for name, value in group["hparams"].items() if name in columns}
        metrics = {metric["name"]["tag"]: metric["value"] for metric in group.get("metricValues", [])}
        table[settings["name"]] = settings | metrics
    return table
