# command: python main.py --dataset cifar
import click
import paths
from comparing import compare


@click.command()
@click.option("--dataset", default="mnist")
def main(dataset):
    paths.use(dataset)

    def fit(config):
        return dataset, str(paths.DATA)

    compare(fit)


main()
