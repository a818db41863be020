from pydantic import BaseModel


class Optimizer(BaseModel):
    lr: float = 0.1


class Settings(BaseModel):
    optimizer: Optimizer = Optimizer()
    tags: set[str] = set()


settings = Settings()


def describe():
    return settings.model_dump(exclude_defaults=True)
