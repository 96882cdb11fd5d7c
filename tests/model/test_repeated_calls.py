import keras
import numpy as np

import tfrecord_mnist as tm


def test_calling_predict_and_evaluate_again_and_again_logs_no_warning(path, caplog):
    layers = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential(layers)
    tm.write_images(path, np.zeros((2, 4, 4, 1), np.uint8), [0, 1])

    for _ in range(6):
        assert len(list(tm.predict(model, path))) == tm.evaluate(model, path).count == 2

    assert "retracing" not in caplog.text
