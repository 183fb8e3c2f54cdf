"""Stand-ins for a model that follow the turns of imported runs."""

from backtrail import Agent, Call, Reply, Thought, Tool, import_files

READS = "get_", "search_", "list_", "calculate", "think", "transfer_"


def turns(run):
    """Each turn of the model: its text, or a list of its calls."""
    found = []
    for step in (*run.steps, None):
        remarks = step.before if step else run.said
        found += [each.answer or "" for each in remarks if isinstance(each, Thought)]
        found += [[Call(a.tool, a.args) for a in step.actions]] if step else []
    return found


def _reply(script, place):
    turn = script[place] if place < len(script) else "Goodbye."
    return Reply(calls=turn) if isinstance(turn, list) else Reply(answer=turn)


class Airline:
    @classmethod
    async def imported(cls, engine, review, file):
        await import_files(engine.log, file, success="reward", expected="info.task.actions")
        self = cls()
        self.runs = {run.id: await engine.load(run.id) for run in await review.runs()}
        self.scripts = {name: turns(run) for name, run in self.runs.items()}
        self.passed = {name for name, run in self.runs.items() if run.status == "completed"}
        self.twins = {self.runs[name].task: name for name in sorted(self.passed)}
        self._kept = {}
        return self

    def agent(self, model):
        names = {a.tool for run in self.runs.values() for step in run.steps for a in step.actions}
        schema = {"description": "", "parameters": {}, "parse": dict, "run": None}
        effects = {name: "read" if name.startswith(READS) else "write" for name in sorted(names)}
        return Agent(
            "airline", model, tools=[Tool(name=n, effect=e, **schema) for n, e in effects.items()]
        )

    async def repeats(self, run):
        return _reply(self.scripts[run.fork.parent], len(turns(run)))

    async def follows_twin(self, run):
        """Goes on as the task's successful run did, from its first write that is still to make."""
        if run.fork.parent in self.passed or run.task not in self.twins:
            return await self.repeats(run)
        script, taken = self.scripts[self.twins[run.task]], turns(run)
        kept = self._kept.setdefault(run.id, len(taken))
        made = [turn for turn in taken[:kept] if isinstance(turn, list)]
        to_make = (
            place
            for place, turn in enumerate(script)
            if isinstance(turn, list) and not turn[0].tool.startswith(READS) and turn not in made
        )
        return _reply(script, next(to_make, len(script) - 1) + len(taken) - kept)
