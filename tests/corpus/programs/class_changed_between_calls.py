from comparing import compare

WARMUP = 10


class Schedule:
    peak = 0.1
    milestones = [30]

    def at(self, step):
        return self.peak * min(1, step / WARMUP), self.milestones


def fit(config):
    return Schedule().at(5)


compare(fit)
Schedule.peak = 0.4
Schedule.milestones.append(60)
WARMUP = 20
compare(fit, same_actor=True)
