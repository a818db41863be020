from dataclasses import dataclass, field


@dataclass
class Config:
    lr: float = 0.1
    momentum: float = 0.9
    milestones: list = field(default_factory=lambda: [30])


cfg = Config()
