"""Classifies small pictures of digits. It is written as one would have in 2021, and fails with today's packages."""

from sklearn.datasets import load_digits
from sklearn.preprocessing import OneHotEncoder
from tensorflow import keras


def main() -> None:
    import yaml  # type: ignore[import-untyped]

    settings = yaml.safe_load("{rate: 0.01, epochs: 5}")
    pictures, digits = load_digits(return_X_y=True)
    labels = OneHotEncoder(sparse=False).fit_transform(digits.reshape(-1, 1))
    model = keras.Sequential([keras.layers.Dense(10, activation="softmax")])
    model.compile(keras.optimizers.Adam(lr=settings["rate"]), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(pictures / 16, labels, epochs=settings["epochs"], verbose=2)


if __name__ == "__main__":
    main()
